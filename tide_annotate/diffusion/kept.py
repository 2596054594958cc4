"""Drawings that need not be made again: those of the set being replaced, and those that a stopped build saved."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tide_schema.errors import FormatError
from tide_schema.format import AnnotationSet, Stage, layout, open_set
from tide_schema.runtime import writing

SOURCE = "stable-diffusion"


@dataclass(frozen=True)
class Painting:
    """picture: a PNG. masks: (concept, MAP_SIZE, MAP_SIZE) bool; empty where attention found nothing."""

    picture: bytes
    masks: np.ndarray


def preview_folder(out: Path) -> Path:
    """Where a build that stops after the exemplars puts them if the set in `out` has maps to lose."""
    return out / layout.WORK / "exemplars"


def paintings_folder(out: Path) -> Path:
    """Where each picture is saved as it is finished."""
    return out / layout.WORK / "drawn"


def replaced_sets(out: Path) -> list[AnnotationSet]:
    """The sets that a build into `out` replaces, newest first, less any whose concepts or exemplars are damaged."""
    found = []
    for folder in (preview_folder(out), out):
        if (folder / layout.MANIFEST).exists():
            with suppress(FormatError):
                annotations = open_set(folder)
                _ = annotations.classes, annotations.exemplars
                found.append(annotations)
    return found


def drawing_record(annotations: AnnotationSet, member: str) -> dict[str, Any]:
    """One of the records by class in a set's diffusion stage."""
    stages = (stage for stage in annotations.manifest.provenance.exemplars if stage.name == SOURCE)
    record = next(stages, Stage(name=SOURCE)).settings.get(member)
    return record if isinstance(record, dict) else {}


class Paintings:
    """Finished pictures in the work folder, a file each, and the redraws that no set holds yet."""

    def __init__(self, out: Path) -> None:
        self._folder = paintings_folder(out)

    def __contains__(self, name: str) -> bool:
        return (self._folder / f"{name}.npz").exists()

    def __getitem__(self, name: str) -> Painting:
        with np.load(self._folder / f"{name}.npz") as saved:
            return Painting(saved["picture"].tobytes(), saved["masks"])

    def __setitem__(self, name: str, painting: Painting) -> None:
        with writing(self._folder / f"{name}.npz", durable=True) as file:
            np.savez_compressed(file, picture=np.frombuffer(painting.picture, np.uint8), masks=painting.masks)

    def redrawn(self) -> dict[str, int]:
        """By class, how often it has been redrawn."""
        path = self._folder / "redrawn.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def save_redrawn(self, counts: Mapping[str, int]) -> None:
        """Make a redraw outlast a stopped build."""
        with writing(self._folder / "redrawn.json", durable=True) as file:
            file.write(json.dumps(counts).encode())
