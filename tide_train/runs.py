"""The run format: a folder of JSON and safetensors files. Reading its description needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tide_schema.errors import TideError, listed
from tide_schema.format import DatasetInfo, Provenance, Sha256, json_id
from tide_schema.runtime.replace import WORK
from tide_train.migration import Format1, upgrade_description
from tide_train.recipes import Recipe
from tide_train.results import Evaluation
from tide_vision import BackboneInfo

FORMAT_NAME: Final = "tide-run"
FORMAT_VERSION: Final = 2

INFO = "run.json"
WEIGHTS = "model.safetensors"
SIGNATURES = "signatures.safetensors"
HISTORY = "history.json"
EVALUATION = "evaluation.json"
REPORT = "report.html"
LOCATIONS = ".locations.json"
_CHECKSUM = "checksum"

PUBLIC_FILES = (INFO, WEIGHTS, SIGNATURES, HISTORY, EVALUATION)
"""What may be published: no local path and no picture. Only the evaluation may be absent."""


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class SetInfo(_Model):
    """The annotation set. `ref` and `commit` are None unless it came from the Hub."""

    content_id: Sha256
    version: str | None
    ref: str | None
    commit: str | None
    license: str
    dataset: DatasetInfo
    provenance: Provenance


class ConceptInfo(_Model):
    """`overlap` is equation 2's mean. It is None if no training image shows the concept, or the recipe has no loss."""

    name: str
    overlap: float | None
    kept: bool


class ClassInfo(_Model):
    """A class that the model can predict, with its number of training images."""

    name: str
    images: int
    concepts: list[ConceptInfo]
    family: str | None = None

    @property
    def kept(self) -> list[str]:
        """The concepts that matter."""
        return [concept.name for concept in self.concepts if concept.kept]


class RunInfo(_Model):
    """`run.json`."""

    format: Literal["tide-run"]
    format_version: Literal[1, 2]
    tool: str
    seed: int
    recipe: Recipe
    backbone: BackboneInfo
    set: SetInfo
    sources: list[str]
    borrowed: dict[str, dict[str, list[str]]]
    """By source and class, the concepts whose maps came from another domain's marks."""
    own_exemplars: int = 0
    """The number of the set's exemplars that are the user's own pictures, which serve every domain."""
    drawings: int = 0
    """The number of the set's drawings that were trained on."""
    classes: list[ClassInfo]
    missing_classes: list[str]
    """The set's classes that the sources lack. They are never predicted."""
    held_out: int
    split_id: Sha256
    """Identifies the training images and the held-out ones."""
    weights_sha256: Sha256
    format_1: Format1 = Field(default=Format1(), exclude=True)

    @property
    def families(self) -> list[str | None]:
        return [entry.family for entry in self.classes]

    @property
    def heads(self) -> bool:
        """Whether the network has heads, as every one of format 1 does."""
        return self.recipe.heads or self.format_version == 1

    @property
    def caveat(self) -> str | None:
        """What every result of this run must say, if anything."""
        return caveat(list(self.borrowed), self.own_exemplars, self.drawings)

    def as_file(self) -> str:
        """The text of `run.json`, with its checksum."""
        members = self.model_dump(mode="json")
        return json.dumps(members | {_CHECKSUM: json_id(members)}, indent=2, ensure_ascii=False)


def caveat(borrowing: list[str], own_exemplars: int, drawings: int = 0) -> str | None:
    """The sentences for results that may rest on more than their source domain."""
    sentences = []
    if borrowing:
        sources = ", ".join(borrowing)
        sentences.append(f"Not strictly single-source: some maps of {sources} were drawn from another domain's marks.")
    if own_exemplars:
        sentences.append(
            f"The maps of every domain were guided by the user's own pictures ({own_exemplars:,}), "
            "so this is single-source only if none of those is from a target."
        )
    if drawings:
        sentences.append(f"Also trained on {drawings:,} of the set's drawings, which belong to no domain.")
    return " ".join(sentences) or None


class _Losses(_Model, extra="allow"):
    __pydantic_extra__: dict[str, float]
    step: Annotated[int, Field(ge=0)]
    total: float


class Locations(_Model):
    """Where this machine had the set and its images. Kept apart, and never published."""

    set: str | None = None
    data: str | None = None


@dataclass(frozen=True)
class Run:
    """A finished run. `local` is False for a copy in the Hub's cache, which must not be written to."""

    folder: Path
    info: RunInfo
    local: bool = True

    @property
    def files(self) -> list[Path]:
        """The files to publish."""
        return [self.folder / name for name in PUBLIC_FILES if (self.folder / name).is_file()]

    @property
    def history(self) -> list[dict[str, float]]:
        """Each logged `step`, with the mean of each loss since the one before."""
        return [point.model_dump() for point in self._read(HISTORY, list[_Losses], "Copy or download the run again.")]

    @property
    def evaluation(self) -> Evaluation | None:
        """The latest evaluation, if there is one."""
        exists = (self.folder / EVALUATION).is_file()
        return self._read(EVALUATION, Evaluation, "Run `tide-train evaluate` again.") if exists else None

    @property
    def locations(self) -> Locations:
        exists = self.local and (self.folder / LOCATIONS).is_file()
        return self._read(LOCATIONS, Locations, "Delete it, and give --set and --data.") if exists else Locations()

    def _read(self, name: str, kind: Any, cure: str) -> Any:
        try:
            # Not pydantic's parser, which refuses the escapes of a path that is not UTF-8.
            return TypeAdapter(kind).validate_python(json.loads((self.folder / name).read_bytes()))
        except (RecursionError, ValueError) as error:
            raise TideError(f"{self.folder / name} is damaged. {cure}") from error

    def __str__(self) -> str:
        info = self.info
        concepts = [concept.kept for entry in info.classes for concept in entry.concepts]
        summary = (
            f"{self.folder}: {info.recipe.name} on {info.recipe.backbone}, from "
            f"{sum(entry.images for entry in info.classes):,} images of {', '.join(info.sources)}, with "
            f"{len(info.classes):,} classes and {sum(concepts):,} of {len(concepts):,} concepts."
        )
        return "\n".join(filter(None, [summary, info.caveat]))


def open_run(ref: str | Path | Run, *, signed: bool = True) -> Run:
    """Open the run in a folder, or the Hub model `USER/REPO`. No weights are read. `signed` requires signatures."""
    if isinstance(ref, Run):
        return ref
    folder, local = Path(ref), isinstance(ref, Path) or Path(ref).exists()
    if not local:
        from tide_schema.hub import model_folder

        folder = model_folder(str(ref), PUBLIC_FILES)
    if not (folder / INFO).is_file():
        if (folder / WORK).is_dir():
            raise TideError(f"{ref} is not finished. Run the same fit command again to resume it.")
        raise TideError(
            f"{ref} is not a TIDE run: {INFO} is missing." if folder.exists() else f"There is no run at {ref}."
        )
    info = _parse((folder / INFO).read_bytes(), f"{ref}: {INFO}")
    if missing := [name for name in (WEIGHTS, HISTORY) if not (folder / name).is_file()]:
        raise TideError(f"{ref} lacks {' and '.join(missing)}. Copy or download the run again.")
    if signed and not (folder / SIGNATURES).is_file():
        raise TideError(f"{ref} lacks {SIGNATURES}. Copy the run again, or make them with `tide-train sign`.")
    return Run(folder, info, local)


def _parse(text: bytes, name: str) -> RunInfo:
    try:
        raw = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise TideError(f"{name} is not JSON ({error}). Copy or download the run again.") from error
    if not isinstance(raw, dict) or raw.get("format") != FORMAT_NAME:
        raise TideError(f"{name} does not describe a TIDE run.")
    if isinstance(version := raw.get("format_version"), int) and version > FORMAT_VERSION:
        raise TideError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade TIDE."
        )
    if version == 1:
        raw = upgrade_description(raw)
    elif not _intact(raw):
        raise TideError(f"{name} is damaged or was edited: its checksum is wrong. Copy or download the run again.")
    try:
        return RunInfo.model_validate(raw)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise TideError(f"{name} is damaged:{listed(faults)}") from error


def _intact(members: dict[str, Any]) -> bool:
    try:
        return members.get(_CHECKSUM) == json_id({key: value for key, value in members.items() if key != _CHECKSUM})
    except ValueError:
        return False
