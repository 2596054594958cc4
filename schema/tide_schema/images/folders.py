"""Find the domains, splits and classes of a folder of images."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tide_schema.errors import TideError, listed
from tide_schema.format.metadata import DatasetInfo, Skipped
from tide_schema.images.listing import ImageFile, Listing
from tide_schema.images.pictures import SUFFIXES
from tide_schema.images.splits import Place, folder_splits
from tide_schema.names import canonical, unify
from tide_schema.runtime.console import log

_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "System Volume Information"}
_LAYOUTS = "Arrange the images as <domain>/<class>/<image> or <class>/<image>, with or without a train/val/test level."


def walk(
    folder: Path, suffixes: frozenset[str] = SUFFIXES, skipped: list[Skipped] | None = None
) -> dict[Place, list[Path]]:
    """The visible files with these suffixes, by the folder that holds them. Links are followed.

    A folder inside that cannot be read is added to `skipped` or, without that, named in a warning.
    """

    def visit(here: Path, place: Place, above: frozenset[Path]) -> Iterator[tuple[Place, list[Path]]]:
        real = here.resolve()
        if real in above:
            return
        with os.scandir(here) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _LITTER]
        files = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = here / entry.name
            below = (*place, _text(entry.name))
            try:
                if entry.is_dir():
                    yield from visit(path, below, above | {real})
                elif path.suffix.lower() in suffixes:
                    files.append(path)
            except PermissionError as error:
                if skipped is None:
                    log.warning("Skipped %s, which cannot be opened: %s.", path, error.strerror)
                else:
                    skipped.append(Skipped(key="/".join(below), reason=f"cannot be opened: {error.strerror}"))
        if files:
            yield place, files

    return dict(visit(folder, (), frozenset(folder.resolve().parents)))


def list_folder(folder: Path) -> Listing:
    """List a user's folder. With no domain level it is one domain, and with no class level one class, of its name."""
    name = canonical(_text(Path(os.path.normpath(folder.absolute())).name)) or "images"
    skipped: list[Skipped] = []
    return name_images(walk(folder, skipped=skipped), DatasetInfo(name=name), folder, skipped)


def name_images(found: dict[Place, list[Path]], info: DatasetInfo, folder: Path, skipped: list[Skipped]) -> Listing:
    """Give each file that `walk` found its domain, split, class and key. `skipped` is what was left out before."""
    if not found:
        causes = listed([f"{entry.key} {entry.reason}" for entry in skipped])
        raise TideError(f"{folder} holds no images. {_LAYOUTS}{causes}")
    if len(found) > 1:
        loose = [Skipped(key=_text(path.name), reason="in no class's folder") for path in found.get((), [])]
        found, skipped = {place: paths for place, paths in found.items() if place}, [*skipped, *loose]
    splits = folder_splits(found)
    levels = {
        place: [n for n in range(len(place)) if place not in splits or n not in splits[place].levels] for place in found
    }
    # A download is often wrapped in a folder or two of its own.
    while min(map(len, levels.values())) > 2 and len({place[at[0]] for place, at in levels.items()}) == 1:
        levels = {place: at[1:] for place, at in levels.items()}
    _check_depths(levels, folder)

    def spellings(level: int) -> dict[str, str]:
        siblings = defaultdict(set)
        for place, at in levels.items():
            if at:
                siblings[place[: at[level]]].add(canonical(place[at[level]]))
        return unify(siblings.values())

    domains, labels = spellings(0), spellings(-1)
    files: list[ImageFile] = []
    named: dict[str, Place] = {}
    for place, at in levels.items():
        label = labels[canonical(place[at[-1]])] if at else info.name
        domain = domains[canonical(place[at[0]])] if len(at) == 2 else info.name
        _, split, split_key = splits.get(place, (None, None, None))
        prefix = "/".join(filter(None, (domain if len(at) == 2 else None, split_key, label)))
        if named.setdefault(prefix, place) != place:
            raise TideError(
                f"The folders {'/'.join(named[prefix])!r} and {'/'.join(place)!r} both read as {prefix!r}. "
                "Merge them, or give them names that differ in more than case and separators."
            )
        files += [ImageFile(f"{prefix}/{_text(path.name)}", domain, label, split, path) for path in found[place]]
    if clashes := [key for key, count in Counter(file.key for file in files).items() if count > 1]:
        raise TideError(f"Two files share a name but for how its accents are encoded. Rename one:{listed(clashes)}")
    return Listing(info, sorted(files, key=lambda file: file.key), skipped, folder)


def _text(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _check_depths(levels: dict[Place, list[int]], folder: Path) -> None:
    examples = {len(at): "/".join(place) for place, at in levels.items()}
    if len(examples) > 1:
        raise TideError(
            f"{folder} holds images at different depths, so its classes are ambiguous: compare "
            f"{examples[min(examples)]!r} with {examples[max(examples)]!r}. {_LAYOUTS}"
        )
    ((depth, example),) = examples.items()
    if depth > 2:
        raise TideError(f"The images in {folder / example} are too deep to tell their class. {_LAYOUTS}")
