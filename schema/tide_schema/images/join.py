"""Find the files that a set's rows refer to."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tide_schema.errors import TideError, listed
from tide_schema.format.reader import AnnotationSet
from tide_schema.format.records import Exemplar, ImageRecord
from tide_schema.images.copies import CopyIndex
from tide_schema.images.listing import ImageFile, Listing
from tide_schema.images.pictures import UnreadableImage, same_picture
from tide_schema.images.sources import list_images
from tide_schema.names import fold
from tide_schema.runtime.cache import remembered_images
from tide_schema.runtime.threads import map_ahead


class Wanted(NamedTuple):
    """An image's name and identity."""

    key: str
    sha256: str
    fingerprint: str


class Finder:
    """Looks images up in a dataset: by hash, else by pixels if those are at hand, else by name and fingerprint."""

    def __init__(self, files: Sequence[ImageFile]) -> None:
        self.files = files
        self._by_key = {file.key: file for file in files}

    def find(self, wanted: Wanted | ImageRecord | Exemplar) -> list[ImageFile]:
        """The files that may be this image: none if it is missing or changed, several if it is ambiguous.

        An exemplar that carries its picture is recognised under any name, even if resized or re-encoded.
        """
        if isinstance(wanted, Exemplar) and wanted.picture:
            return self.find_picture(wanted.picture, wanted.key)
        return self._identical(wanted.sha256, wanted.key) or _closest(
            [file for file in self.named_like(wanted.key) if _resembles(file, wanted.fingerprint)], wanted.key
        )

    def find_picture(self, picture: bytes, key: str) -> list[ImageFile]:
        """The files that `picture` is a copy of. `key` shortens the search, and chooses among equal files."""
        return self._identical(hashlib.sha256(picture).hexdigest(), key) or _closest(
            self._copies.originals(picture, self.named_like(key)) or self._copies.originals(picture), key
        )

    def named_like(self, path: str) -> list[ImageFile]:
        """The files with this path's file name, whatever its case and suffix."""
        return self._by_stem.get(_stem(path), [])

    def _identical(self, sha256: str, key: str) -> list[ImageFile]:
        # A copy's path may have more folders in front than the dataset's key has.
        tails = (key.split("/", skipped)[-1] for skipped in range(key.count("/") + 1))
        named = next(filter(None, map(self._by_key.get, tails)), None)
        return [named] if named and _hash(named) == sha256 else _closest(self._by_hash.get(sha256, []), key)

    @cached_property
    def _copies(self) -> CopyIndex:
        return CopyIndex(self.files)

    @cached_property
    def _by_hash(self) -> dict[str | None, list[ImageFile]]:
        files = defaultdict(list)
        for file, digest in zip(self.files, map_ahead(_hash, self.files), strict=True):
            files[digest].append(file)
        return files

    @cached_property
    def _by_stem(self) -> dict[str, list[ImageFile]]:
        files = defaultdict(list)
        for file in self.files:
            files[_stem(file.key)].append(file)
        return files


def dataset_of(annotations: AnnotationSet, data: str | Path | None = None) -> Listing:
    """A set's dataset: from `data`, else from where this machine built it, else from its source."""
    info = annotations.manifest.dataset
    folder = data or next(iter(remembered_images(annotations.manifest.content_id)), None)
    if info.kind == "folder" and not folder:
        raise TideError(f"The set holds no images. Give the folder of {info.name!r} with --data.")
    return list_images(info.name if info.kind == "builtin" or not folder else Path(folder), folder, info.revision)


def find_images(
    annotations: AnnotationSet, records: Sequence[ImageRecord], data: str | Path | None = None
) -> list[ImageFile]:
    """The file of each record, in order. Missing, changed, moved and ambiguous images are named and refused."""
    listing = dataset_of(annotations, data)
    finder = Finder(listing.files)
    files, problems = [], defaultdict(list)
    classes = _moves([entry.name for entry in annotations.classes], listing.classes)
    domains = _moves(annotations.domains, listing.domains)
    for record in records:
        copies = finder.find(record)
        found = [
            file
            for file in copies
            if not (classes(record.label, file.label) or domains(record.domain, file.domain))
            and {record.split, file.split} not in ({"train", "test"}, {"val", "test"})
        ]
        if len(found) == 1 or len({_hash(file) for file in found}) == 1:
            files.append(ImageFile(record.key, record.domain, record.label, record.split, found[0].origin))
        elif found:
            problems["ambiguous"].append(f"{record.key} ({found[0].key} or {found[1].key})")
        elif copies:
            problems["moved"].append(f"{record.key} (now {copies[0].key})")
        else:
            changed = any(_trail(file.key) == _trail(record.key) for file in finder.named_like(record.key))
            problems["changed" if changed else "missing"].append(record.key)
    if problems:
        details = "".join(f"\n{len(keys):,} {kind}:{listed(keys)}" for kind, keys in sorted(problems.items()))
        raise TideError(
            f"{len(records) - len(files):,} of {len(records):,} images do not match "
            f"{listing.folder or listing.info.name}. Point --data at the images that were annotated, "
            f"or build the set again.{details}"
        )
    return files


def exemplar_pictures(annotations: AnnotationSet, data: str | Path | None = None) -> list[bytes | None]:
    """Each exemplar's picture, in order; None for one that is neither in the set nor in its dataset."""
    exemplars = annotations.exemplars
    refers = any(exemplar.source == "dataset" for exemplar in exemplars)
    finder = Finder(dataset_of(annotations, data).files if refers else [])
    return [exemplar.picture or next((file.read() for file in finder.find(exemplar)), None) for exemplar in exemplars]


def _moves(then: list[str], now: list[str]) -> Callable[[str, str], bool]:
    """A test of whether an image has changed its class or domain. Renaming a whole folder is no such change."""
    before, after = set(map(fold, then)), set(map(fold, now))
    return lambda old, new: fold(old) != fold(new) and (fold(new) in before or fold(old) in after)


def _hash(file: ImageFile) -> str | None:
    try:
        return file.sha256()
    except UnreadableImage:
        return None


def _resembles(file: ImageFile, fingerprint: str) -> bool:
    try:
        return same_picture(file.record().fingerprint, fingerprint)
    except UnreadableImage:
        return False


def _stem(path: str) -> str:
    return unicodedata.normalize("NFC", PurePosixPath(path).stem).casefold()


def _trail(key: str) -> list[str]:
    """A key's parts from the end, with no suffix."""
    return [_stem(key), *reversed(key.split("/")[:-1])]


def _closest(files: list[ImageFile], key: str) -> list[ImageFile]:
    """Those of the files whose keys share the most with `key`."""
    wanted = set(_trail(key))
    shared = [len(wanted.intersection(_trail(file.key))) for file in files]
    most = max(shared, default=0)
    return [file for file, count in zip(files, shared, strict=True) if count == most]
