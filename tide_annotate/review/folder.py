"""The review's folder. Each file we write is signed, and only such files are replaced or removed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tide_schema.errors import TideError, listed
from tide_schema.runtime import replacing

SIGNATURE = "tide-annotate show"
"""Stands in the first bytes of the page and of every sheet."""

_NAMES = re.compile(r"index\.html|(contact-sheet|exemplars|domain-[a-z0-9_]+)(-[0-9]+)?\.png")


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(100)


def _earlier_review(out: Path) -> list[Path]:
    """The files of an earlier review in `out`. Refuses another's files that have such names."""
    named = [path for path in out.glob("*") if _NAMES.fullmatch(path.name.lower())]
    if foreign := sorted(path.name for path in named if not _is_ours(path)):
        raise TideError(
            f"{out} has files that `{SIGNATURE}` did not write and could replace. "
            f"Move them, or choose another folder with --out:{listed(foreign)}"
        )
    return named


@contextmanager
def replacing_review(out: Path) -> Iterator[Path]:
    """Gives an empty folder whose files replace the review in `out` once all are written."""
    try:
        with replacing(out, [path.name for path in _earlier_review(out)]) as new:
            yield new
            _earlier_review(out)  # Another's file of such a name may have appeared meanwhile.
    except OSError as error:
        raise TideError(
            f"Cannot write the review to {out}: {error}. Make room, or choose another folder with --out."
        ) from error
