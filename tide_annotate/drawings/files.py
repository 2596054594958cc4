"""The user's own drawings, among the paths given as marks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from tide_annotate.drawings.render import Drawing, render
from tide_annotate.drawings.svg import MAX_BYTES, BadDrawing
from tide_schema.format import ConceptList, Exemplar
from tide_schema.images import walk
from tide_schema.names import fold, lookup, nearest
from tide_schema.runtime import log, map_ahead


def split_drawings(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """The SVG files at or under `paths`, and those of the paths that may hold other marks."""
    drawings, others = [], []
    for path in paths:
        files = [f for fs in walk(path, frozenset({".svg", ".json"})).values() for f in fs] if path.is_dir() else [path]
        drawings += (found := [file for file in files if file.suffix.lower() == ".svg"])
        if len(found) < len(files) or not found:
            others.append(path)
    return drawings, others


def read_drawings(
    files: Collection[Path],
    classes: Collection[str],
    lists: Mapping[str, ConceptList],
    problems: list[str],
    families: Mapping[str, Sequence[str]],
) -> list[Exemplar]:
    """An exemplar for each file, of the class or family that its folder names. What is wrong goes to `problems`."""
    labels, strangers = {}, set()
    # With one class and one folder of drawings, the folder may have any name.
    only = next(iter(classes)) if len(classes) == len({file.parent for file in files}) == 1 else None
    for file in files:
        folder = file.absolute().parent.name
        family = families.get(lookup(folder, families) or "*", [None])
        if label := lookup(folder, classes) or family[0] or only:
            labels[file] = label
        else:
            strangers.add(f"{file.parent}: the dataset has no class {folder!r}{nearest(folder, classes)}")
    if not labels:
        problems += [f"{stranger}; keep drawings in a folder named after their class" for stranger in sorted(strangers)]
    for stranger in sorted(strangers) if labels else ():
        log.warning(f"{stranger}, so these drawings are not used.")

    exemplars, spellings = [], dict[tuple[str, str], str]()
    for (file, label), drawing in zip(labels.items(), map_ahead(_render, labels), strict=True):
        if isinstance(drawing, str):
            problems.append(f"{file}: {drawing}")
            continue
        if label in lists:
            known = lists[label].concepts
            parts = drawing.parts_among(known)
            for part in drawing.masks.keys() - parts.keys():
                problems.append(f"{file}: the class {label!r} has no concept {part!r}{nearest(part, known)}")
        else:
            parts = {part: spellings.setdefault((label, fold(part)), part) for part in drawing.masks}
        exemplars.append(drawing.exemplar(label, file.stem, parts))
        if parts and not exemplars[-1].marks:
            problems.append(f"{file}: none of its parts shows; they are hidden, or lie outside the picture")
    return exemplars


def _render(file: Path) -> Drawing | str:
    """The drawing, or what is wrong with it."""
    try:
        with file.open("rb") as opened:
            return render(opened.read(MAX_BYTES + 1))
    except BadDrawing as error:
        return str(error)
    except OSError as error:
        return str(error.strerror)
