"""The typed models of a set's two JSON files. The JSON Schemas are generated from them."""

import hashlib
from typing import Annotated, Any, Final, Literal

import rfc8785
from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt, PositiveInt

FORMAT_NAME: Final = "tide-annotations"
FORMAT_VERSION: Final = 1

Name = Annotated[str, Field(min_length=1)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
VERSION_PATTERN = r"^[0-9]+\.[0-9]+\.[0-9]+$"


def json_id(value: Any) -> str:
    """The SHA-256 of a value's canonical JSON (RFC 8785)."""
    return hashlib.sha256(rfc8785.dumps(value)).hexdigest()


class _Model(BaseModel):
    # Unknown members are kept, so that a set from a later writer is republished whole.
    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True)


class Stage(_Model):
    """One source of concepts, exemplars, features or maps."""

    name: Name
    """The kind of source, such as `bundled`, `marks`, `dinov2` or `stable-diffusion`."""
    made_by: str | None = None
    """Who or what made the labels, such as `model-labelled` or `user`."""
    model: str | None = None
    """A model's public id; never a local path."""
    revision: str | None = None
    """The model's commit, or the version of bundled material."""
    settings: dict[str, JsonValue] = {}
    """Prompts, seeds and every other setting that shapes the result."""


class Provenance(_Model):
    """How the maps were made."""

    tool: Name
    """The writing program and its version."""
    quality: str | None = None
    exemplars: list[Stage] = []
    features: Stage | None = None
    matcher: Stage | None = None


class DatasetInfo(_Model):
    """The images that a set annotates."""

    name: Name
    kind: Literal["builtin", "hub", "folder"] = "folder"
    """`builtin`: `name` is a benchmark or `sample`. `hub`: `name` is a Hub dataset id."""
    revision: str | None = None
    """The Hub commit that the images were read from, if they were."""
    terms: str | None = None
    """The images' terms of use, which the set's licence does not cover."""
    citation: str | None = None
    """BibTeX for the images."""


class Domain(_Model):
    """One domain's share of a set."""

    name: Name
    split: Name
    """The domain's split in the `maps` config: letters, digits and `_`, and not `all`."""
    folder: Annotated[str, Field(pattern=r"^domains/[a-z0-9_]+$")]
    images: PositiveInt
    maps: NonNegativeInt
    borrowed: dict[str, list[str]] = {}
    """By class, the concepts whose maps here were drawn from another domain's marks."""
    inputs: dict[str, Sha256] = {}
    """By class, an opaque digest of all that shaped its maps here. Equal digests mean equal maps."""


class Skipped(_Model):
    """A file of the dataset that could not be read, and so has no row."""

    key: Name
    reason: str


class FileEntry(_Model):
    """The checksum of a data file."""

    sha256: Sha256
    size: NonNegativeInt
    private: bool = False
    """A private file is published only on request, so a copy of the set may lack it."""


class Manifest(_Model):
    """`manifest.json`: what a set holds and how it was made."""

    format: Literal["tide-annotations"]
    format_version: Literal[1]
    content_id: Sha256
    """Identifies the content: all of this file but `content_id`, `version`, `license` and `created`."""
    version: Annotated[str, Field(pattern=VERSION_PATTERN)] | None = None
    """The set's own version, given when it is published."""
    license: Name = "cc-by-4.0"
    """The annotations' licence, as a Hub licence id."""
    created: str | None = None
    """An RFC 3339 time stamp."""
    dataset: DatasetInfo
    map_size: Annotated[int, Field(gt=0, le=2048, multiple_of=8)]
    """The side of the square that every map is stretched to."""
    domains: list[Domain]
    """Empty in a set that holds only concepts and exemplars."""
    provenance: Provenance
    skipped: list[Skipped] = []
    files: dict[str, FileEntry]
    """Every data file, by its path in the set."""


def content_id(manifest: dict[str, Any]) -> str:
    """The content id of a parsed `manifest.json`."""
    return json_id({k: v for k, v in manifest.items() if k not in {"content_id", "version", "license", "created"}})


class ConceptList(_Model):
    """One class and its concepts."""

    name: Name
    phrase: Name
    """The class in plain words, for prompts."""
    concepts: list[Name]
    source: Stage
    family: Name | None = None
    """The classes of one family have the same concepts, and the exemplars of each serve them all."""
    agreement: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """By concept, how well its exemplars agree with each other, where that was checked."""

    @property
    def content_id(self) -> str:
        """Changes when the class's name, or the names or order of its concepts, do."""
        return json_id([self.name, self.concepts])


class Concepts(_Model):
    """`concepts.json`: every class, in label order."""

    classes: Annotated[list[ConceptList], Field(min_length=1)]
