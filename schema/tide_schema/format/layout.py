"""The names of a set's files."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from tide_schema.format.metadata import Manifest
from tide_schema.hub.snapshots import CARD
from tide_schema.runtime import replace

MANIFEST = "manifest.json"
CONCEPTS = "concepts.json"
CONCEPTS_TABLE = "concepts.parquet"
EXEMPLARS = "exemplars.parquet"
OWN_PICTURES = "own-pictures.parquet"
DOMAINS = "domains"
TOP_LEVEL = (MANIFEST, CARD, CONCEPTS, CONCEPTS_TABLE, EXEMPLARS, OWN_PICTURES, DOMAINS)

# In each domain's folder.
IMAGES = "images.parquet"
MAPS = "maps.zarr"
MAPS_TABLE = "maps.parquet"

WORK = replace.WORK
"""An unfinished build's files, inside the set's folder; no part of the set."""

SAFE_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


def place_domain(name: str, taken: Collection[str]) -> tuple[str, str]:
    """A domain's split name, which is none of those `taken`, and its folder."""
    split = re.sub(r"\W", "_", name)
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    if split == "all" or split.lower() in map(str.lower, taken):
        split = f"{split}_{digest}"
    portable = re.fullmatch(r"[a-z0-9][a-z0-9_]{0,63}", split)
    return split, f"{DOMAINS}/{split if portable else digest}"


def dataset_configs(manifest: Manifest) -> list[dict[str, Any]]:
    """The `configs` block of the card's YAML, which is how `load_dataset` finds the tables."""
    splits = {
        "maps": {domain.split: f"{domain.folder}/{MAPS_TABLE}" for domain in manifest.domains},
        "concepts": {"train": CONCEPTS_TABLE},
        "exemplars": {"train": EXEMPLARS},
    }
    configs: list[dict[str, Any]] = [
        {
            "config_name": name,
            # `datasets` keys its cache on this YAML, so it must change with the content.
            "description": f"TIDE {name}, content {manifest.content_id}",
            "data_files": [{"split": split, "path": path} for split, path in paths.items()],
        }
        for name, paths in splits.items()
        if paths and all(path in manifest.files for path in paths.values())
    ]
    if configs:
        configs[0]["default"] = True
    return configs
