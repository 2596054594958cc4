"""Find and parse mark files."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from tide_annotate.marks.coco import read_coco
from tide_annotate.marks.labelme import read_labelme
from tide_annotate.marks.shapes import MarkedPicture
from tide_schema.images import walk

MAX_BYTES = 200_000_000


def read_marks(paths: Iterable[Path], problems: list[str]) -> list[MarkedPicture]:
    """The marked pictures in COCO and LabelMe files, or in folders of them. What is wrong goes to `problems`."""
    drawings = []
    for path in paths:
        known = len(problems)
        files = [f for fs in walk(path, frozenset({".json"})).values() for f in fs] if path.is_dir() else [path]
        found = [drawing for file in files for drawing in _read(file, problems)]
        if not found and len(problems) == known:
            problems.append(f"{path}: holds no COCO or LabelMe marks")
        drawings += found
    return drawings


def _read(file: Path, problems: list[str]) -> list[MarkedPicture]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES:,} bytes")
        content = json.loads(file.read_bytes())
        members = content.keys() if isinstance(content, dict) else set()
        if members & {"shapes", "imagePath"}:
            return read_labelme(content, file, problems)
        if members & {"annotations", "categories"}:
            return read_coco(content, file, problems)
    except ValidationError as error:
        fault = error.errors()[0]
        problems.append(f"{file}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}")
    except json.JSONDecodeError as error:
        problems.append(f"{file}: not JSON: {error}")
    except OSError as error:
        problems.append(f"{file}: {error.strerror}")
    except (ValueError, RecursionError) as error:
        problems.append(f"{file}: {error}")
    return []
