"""Find the domains, splits and classes of a folder of images."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tide_schema.errors import TideError, listed
from tide_schema.format.metadata import DatasetInfo, Skipped
from tide_schema.format.records import Split
from tide_schema.images.listing import ImageFile, Listing
from tide_schema.images.pictures import SUFFIXES
from tide_schema.names import canonical, unify

Place = tuple[str, ...]
"""A folder's path below the dataset's root."""

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_LAYOUTS = "Arrange the images as <domain>/<class>/<image> or <class>/<image>, with or without a train/val/test level."


def walk(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> dict[Place, list[Path]]:
    """The visible files with these suffixes, by the folder that holds them. Links are followed."""

    def visit(here: Path, place: Place, above: frozenset[Path]) -> Iterator[tuple[Place, list[Path]]]:
        real = here.resolve()
        if real in above:
            return
        with os.scandir(here) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _LITTER]
        files = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = here / entry.name
            if entry.is_dir():
                yield from visit(path, (*place, _text(entry.name)), above | {real})
            elif path.suffix.lower() in suffixes:
                files.append(path)
        if files:
            yield place, files

    return dict(visit(folder, (), frozenset(folder.resolve().parents)))


def list_folder(folder: Path) -> Listing:
    """List a user's folder. With no domain level, it is one domain named after the folder."""
    name = canonical(_text(Path(os.path.normpath(folder.absolute())).name)) or "images"
    return name_images(walk(folder), DatasetInfo(name=name), folder)


def name_images(found: dict[Place, list[Path]], info: DatasetInfo, folder: Path) -> Listing:
    """Give each file that `walk` found its domain, split, class and key."""
    loose = [Skipped(key=_text(path.name), reason="in no class's folder") for path in found.get((), [])]
    found = {place: paths for place, paths in found.items() if place}
    if not found:
        raise TideError(f"{folder} has no folders of images. {_LAYOUTS}")
    splits = _split_levels(list(found))
    levels = {place: [n for n in range(len(place)) if n != splits.get(place)] for place in found}
    # A download is often wrapped in a folder or two of its own.
    while min(map(len, levels.values())) > 2 and len({place[at[0]] for place, at in levels.items()}) == 1:
        levels = {place: at[1:] for place, at in levels.items()}
    _check_depths(levels, folder)

    def spellings(level: int) -> dict[str, str]:
        siblings = defaultdict(set)
        for place, at in levels.items():
            siblings[place[: at[level]]].add(canonical(place[at[level]]))
        return unify(siblings.values())

    domains, labels = spellings(0), spellings(-1)
    files: list[ImageFile] = []
    named: dict[str, Place] = {}
    for place, at in levels.items():
        label = labels[canonical(place[at[-1]])]
        domain = domains[canonical(place[at[0]])] if len(at) == 2 else info.name
        split = SPLITS[canonical(place[splits[place]])] if place in splits else None
        prefix = "/".join(filter(None, (domain if len(at) == 2 else None, split, label)))
        if named.setdefault(prefix, place) != place:
            raise TideError(
                f"The folders {'/'.join(named[prefix])!r} and {'/'.join(place)!r} both read as {prefix!r}. "
                "Merge them, or give them names that differ in more than case and separators."
            )
        files += [ImageFile(f"{prefix}/{_text(path.name)}", domain, label, split, path) for path in found[place]]
    if clashes := [key for key, count in Counter(file.key for file in files).items() if count > 1]:
        raise TideError(f"Two files share a name but for how its accents are encoded. Rename one:{listed(clashes)}")
    return Listing(info, sorted(files, key=lambda file: file.key), loose, folder)


def _text(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _split_levels(places: list[Place]) -> dict[Place, int]:
    """Which level of each place names a split. A `train` beside `car` and `bus` is a class."""
    children = defaultdict(set)
    for place in places:
        for level, name in enumerate(place):
            children[place[:level]].add(canonical(name))
    classes = {canonical(place[-1]) for place in places if not children[place[:-1]] <= SPLITS.keys()}
    levels = {}
    for place in places:
        for level, name in enumerate(map(canonical, place)):
            last = level == len(place) - 1
            if name not in SPLITS or (last and name in classes):
                continue
            if others := sorted(children[place[:level]] - SPLITS.keys()):
                raise TideError(
                    f"{'/'.join(place[: level + 1])!r} looks like a split, but {others[0]!r} beside it does not. "
                    "Keep only train, val and test at that level, or rename the folder if it is no split."
                )
            levels[place] = level
            break
    return levels


def _check_depths(levels: dict[Place, list[int]], folder: Path) -> None:
    examples = {len(at): "/".join(place) for place, at in levels.items()}
    if len(examples) > 1:
        raise TideError(
            f"{folder} holds images at different depths, so its classes are ambiguous: compare "
            f"{examples[min(examples)]!r} with {examples[max(examples)]!r}. {_LAYOUTS}"
        )
    ((depth, example),) = examples.items()
    if depth not in (1, 2):
        cause = "too deep to tell their class" if depth else "in no class's folder"
        raise TideError(f"The images in {folder / example} are {cause}. {_LAYOUTS}")
