"""A dataset's images, named but not yet read."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from tide_schema.format.metadata import DatasetInfo, Skipped
from tide_schema.format.records import ImageRecord, Split
from tide_schema.images.pictures import UnreadableImage, identify, load_picture


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One image of a dataset. `origin` is its path, or a picklable call that gives its bytes."""

    key: str
    domain: str
    label: str
    split: Split | None
    origin: Path | Callable[[], bytes] = field(compare=False)

    def read(self) -> bytes:
        """The file's bytes."""
        try:
            return self.origin.read_bytes() if isinstance(self.origin, Path) else self.origin()
        except OSError as error:
            raise UnreadableImage(f"cannot be opened: {error.strerror}") from error

    def load(self, at_least: int | None = None) -> Image.Image:
        """The upright RGB picture; see `load_picture`."""
        return load_picture(self.read(), at_least)

    def sha256(self) -> str:
        """The hash of the file's bytes."""
        return hashlib.sha256(self.read()).hexdigest()

    def record(self) -> ImageRecord:
        """Read the image and describe it as a set does. Raises `UnreadableImage`."""
        found = identify(self.read())
        return ImageRecord(key=self.key, domain=self.domain, label=self.label, split=self.split, **vars(found))


@dataclass(frozen=True)
class Listing:
    """A dataset's files in key order, those that belong to no class, and its folder if it has one."""

    info: DatasetInfo
    files: list[ImageFile]
    strays: list[Skipped] = field(default_factory=list)
    folder: Path | None = None

    @property
    def domains(self) -> list[str]:
        return sorted({file.domain for file in self.files})

    @property
    def classes(self) -> list[str]:
        return sorted({file.label for file in self.files})
