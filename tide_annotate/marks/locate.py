"""Find a marked picture: where its tool put it, and which image of the dataset it is."""

import os
import re
from collections import Counter, defaultdict
from functools import cache, cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote

from tide_annotate.marks.shapes import MarkedPicture
from tide_schema.errors import TideError
from tide_schema.images import SPLITS, Finder, ImageFile, Listing, Wanted, split_of
from tide_schema.names import canonical, lookup, nearest

_SPLITS = set(SPLITS.values())
_HINTS = 20
_KEYS_COMPARED = 5000
_ROBOFLOW_NAME = re.compile(r"(.+)_[A-Za-z]{3,4}\.rf\.[0-9A-Za-z]+\.\w+")
# Eight digits alone are more likely a date than Label Studio's hash, unless the path is that of an upload.
_LABEL_STUDIO_NAME = re.compile(r"(?:.*/upload/\d+/|(?:.*/)?(?!\d{8}))[0-9a-f]{8}(?:-|__)([^/]+)\.\w+")


class NotInDataset(TideError):
    """A marked picture that is no image of the dataset, and cannot serve as the user's own."""


def posix_name(file_name: str) -> str:
    """A COCO file name as a POSIX path. Label Studio gives a local file as a URL."""
    _, is_url, path = file_name.partition("/local-files/?d=")
    return PureWindowsPath(unquote(path) if is_url else file_name).as_posix()


def labelme_picture(file: Path, name: str) -> Path | None:
    """The picture of a LabelMe file, which may have been moved along with the file."""
    moved = file.parent / PurePosixPath(name).name
    return _first([file.parent / name, file.parent / "images" / name, *([moved] if moved.stem == file.stem else [])])


def coco_pictures(file: Path, names: list[str]) -> dict[str, Path | None]:
    """By name, the pictures that came with a COCO file."""
    folders = [file.parent, file.parent / "images"]
    if file.absolute().parent.name == "annotations":
        # CVAT and COCO itself end the file's name with the subset, which names the pictures' folder.
        root, words = file.absolute().parents[1], file.stem.split("_")
        subsets = ["_".join(words[start:]) for start in range(len(words))]
        folders += [parent / subset for parent in (root / "images", root) for subset in [*subsets, ""]]
    folders = [folder for folder in folders if folder.is_dir()]
    # Label Studio gives the path on its server, and puts a copy in `images`.
    bare = Counter(name.rpartition("/")[2] for name in names)
    copies = {name: [file.parent / "images" / name] for name, count in bare.items() if count == 1}
    return {
        name: _first([*(folder / name for folder in folders), *copies.get(name.rpartition("/")[2], [])])
        for name in names
    }


class Locator:
    """Says which image of the dataset each marked picture is, one mark file after another."""

    def __init__(self, listing: Listing, finder: Finder) -> None:
        self._finder, self._classes, self._domains = finder, listing.classes, listing.domains
        self._meanings = cache(self._meanings_of)
        self._hints = 0
        self.start_file([])

    def start_file(self, names: list[str]) -> None:
        """Learn from a file's names at which depths its folders stand for a class or a domain."""
        self._claimed: dict[str, str] = {}
        self._telling = {
            depth
            for name in names
            for depth, folder in enumerate(reversed(name.split("/")[:-1]))
            if self._meanings(folder) - _SPLITS
        }

    def original(self, marked: MarkedPicture, content: bytes | None, labels: set[str]) -> ImageFile | None:
        """The image that was marked, by its `content` if that is at hand. None for the user's own picture."""
        name = PurePosixPath(marked.name)
        if content:
            folders = (marked.file.absolute().parent / name).parts[-4:-1]
            if not (files := self._finder.find_picture(content, "/".join([*map(canonical, folders), name.name]))):
                self._check_own(name)
                return None
        elif marked.sha256 and marked.fingerprint:
            files = self._finder.find(Wanted(marked.name, marked.sha256, marked.fingerprint))
        else:
            named = self._finder.named_like(name.name) or self._renamed(name)
            files = [file for file in named if self._fits(file, name.parts[:-1])]
        files = [file for file in files if file.label in labels] or files
        files = [file for file in files if file.key.endswith(f"/{name.name}")] or files
        if not files:
            raise NotInDataset(f"no such image beside the marks or in the dataset{self._nearest_key(name, labels)}")
        if len(files) > 1 and _differ(files):
            raise TideError(f"could be {files[0].key} or {files[1].key}; give its folders in its name")
        by_name = not (content or marked.sha256)
        if by_name and (other := self._claimed.setdefault(files[0].key, marked.name)) != marked.name:
            raise TideError(f"it and {other} could both be {files[0].key}; keep the pictures with the marks")
        return files[0]

    def _check_own(self, name: PurePosixPath) -> None:
        """The user's own pictures guide every domain, so none may be a test image or made from a dataset's image."""
        if any("test" in self._meanings(folder) for folder in name.parts[-4:-1]):
            raise NotInDataset("not in the dataset, and in the folder of a test split")
        if _ROBOFLOW_NAME.fullmatch(name.name) and (files := self._renamed(name)):
            raise NotInDataset(
                f"named as Roboflow's copy of {files[0].key}, but its pixels differ; export with no augmentation, "
                "cropping or padding, or rename it if it is another picture"
            )

    def _renamed(self, name: PurePosixPath) -> list[ImageFile]:
        """The files that Roboflow or Label Studio would have given this name."""
        match = _ROBOFLOW_NAME.fullmatch(name.name) or _LABEL_STUDIO_NAME.fullmatch(str(name))
        return self._by_letters.get(_letters(match[1]), []) if match else []

    @cached_property
    def _by_letters(self) -> dict[str, list[ImageFile]]:
        files = defaultdict(list)
        for file in self._finder.files:
            files[_letters(PurePosixPath(file.key).stem)].append(file)
        return files

    def _meanings_of(self, folder: str) -> set[str]:
        """The class, domain and split that a folder's name stands for. The class `test_tube` is no split."""
        names = [lookup(folder, self._classes), lookup(folder, self._domains)]
        split = SPLITS.get(canonical(folder)) if any(names) else split_of(folder)
        return {name for name in (*names, split) if name}

    def _fits(self, file: ImageFile, folders: tuple[str, ...]) -> bool:
        """Whether the last folders of a path name no other class, domain or split than the file's."""
        for depth, folder in enumerate(reversed(folders)):
            named = self._meanings(folder) - (set() if file.split else _SPLITS)
            if named and depth < file.key.count("/") and not named & {file.label, file.domain, file.split}:
                return False
            # Among classes or domains, `bullet_train` is one that the dataset lacks.
            if depth in self._telling and not self._meanings(folder) - _SPLITS and canonical(folder) not in SPLITS:
                return False
        return True

    def _nearest_key(self, name: PurePosixPath, labels: set[str]) -> str:
        """A hint, from the class's images if that is known. Comparing keys is slow, so only the first few get one."""
        self._hints += 1
        if self._hints > _HINTS:
            return ""
        classes = labels or {lookup(name.parent.name, self._classes)} - {None}
        keys = [file.key for file in self._finder.files if not classes or file.label in classes]
        return nearest("/".join(name.parts[-3:]), keys[:_KEYS_COMPARED])


def _first(paths: list[Path]) -> Path | None:
    # Unlike Path.is_file, this does not raise on a name that is too long or a folder that is closed.
    return next(filter(os.path.isfile, paths), None)


def _differ(files: list[ImageFile]) -> bool:
    return len({(file.domain, file.label) for file in files}) > 1 or len({file.sha256() for file in files}) > 1


def _letters(stem: str) -> str:
    """What is left of a file's name after a tool has replaced or dropped its spaces and punctuation."""
    return re.sub(r"[\W_]+", "-", canonical(stem)).strip("-")
