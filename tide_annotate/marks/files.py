"""Find and parse mark files."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from tide_annotate.marks.coco import first_fault, read_coco
from tide_annotate.marks.labelme import read_labelme
from tide_annotate.marks.shapes import MarkedPicture, warn_skipped
from tide_schema.images import walk

MAX_BYTES = 500_000_000

_WHAT_IS_READ = (
    "Marks are COCO JSON, LabelMe JSON or, for --marks, SVG drawings, as files or unpacked folders. "
    "Export or convert YOLO labels, PNG masks and other formats as COCO"
)


def read_marks(paths: Iterable[Path], problems: list[str], blank: bool = False) -> list[MarkedPicture]:
    """The marked pictures in COCO and LabelMe files, or in folders of them. What is wrong goes to `problems`.

    With `blank`, also the pictures that those files list with no mark.
    """
    pictures, unmarked, known = [], [], len(problems)
    for path in paths:
        read = [found for file in json_files(path) if (found := _read(file, problems)) is not None]
        if not read:
            problems.append(f"{path}: holds no marks. {_WHAT_IS_READ}")
        elif not any(picture.shapes for found in read for picture in found):
            unmarked.append(f"{path}: holds no marks; it has no shape with an area")
        pictures += [picture for found in read for picture in found if blank or picture.shapes]
    if len(problems) == known:
        if any(picture.shapes for picture in pictures):
            warn_skipped("paths with no marks", unmarked)
        else:
            problems += unmarked
    return pictures


def json_files(path: Path) -> list[Path]:
    """The JSON files in a folder, or the one file that is named."""
    return [f for fs in walk(path, frozenset({".json"})).values() for f in fs] if path.is_dir() else [path]


def _read(file: Path, problems: list[str]) -> list[MarkedPicture] | None:
    """None for a file that is in neither format."""
    try:
        if file.suffix.lower() != ".json" and not _starts_as_json(file):
            return None
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES:,} bytes")
        content = json.loads(file.read_bytes())
        members = content.keys() if isinstance(content, dict) else set()
        if members & {"shapes", "imagePath"}:
            return read_labelme(content, file, problems)
        # Label Studio's YOLO export has a file with only categories, and COCO's captions have a file with none.
        if "annotations" in members and not file.name.startswith("captions_"):
            return read_coco(content, file, problems)
        return None
    except ValidationError as error:
        problems.append(f"{file}: {first_fault(error)}")
    except json.JSONDecodeError as error:
        problems.append(f"{file}: not JSON: {error}")
    except UnicodeDecodeError:
        problems.append(f"{file}: not UTF-8 text; open it in an editor and save it as UTF-8")
    except OSError as error:
        problems.append(f"{file}: {error.strerror}")
    except (ValueError, RecursionError) as error:
        problems.append(f"{file}: {error}")
    return []


def _starts_as_json(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(64).removeprefix(BOM_UTF8).lstrip().startswith(b"{")
