"""Take a folder for a set, refusing one that holds something else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tide_schema.errors import FormatError, TideError
from tide_schema.format import layout
from tide_schema.format.files import parse_manifest
from tide_schema.runtime.replace import finish_replacing, half_replaced, locked


@contextmanager
def claim(folder: Path) -> Iterator[Path]:
    """Lock a folder that is new, empty or a set, and yield the work folder inside it. A holder may nest it."""
    if not half_replaced(folder):
        _check_ours(folder)
    with locked(folder, "build") as work:
        finish_replacing(folder, layout.TOP_LEVEL)
        yield work


def _check_ours(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise TideError(f"{folder} is a file. Choose a folder for --out.")
    if (folder / layout.MANIFEST).exists():
        try:
            parse_manifest((folder / layout.MANIFEST).read_bytes())
        except FormatError as error:
            raise TideError(f"{folder} is left as it is; choose another --out, or delete it. {error}") from error
        return
    names = {path.name for path in folder.iterdir() if not path.name.startswith(".")} - {"lost+found"}
    if foreign := names.intersection(layout.TOP_LEVEL) if (folder / layout.WORK).is_dir() else names:
        raise TideError(
            f"{folder} is not an annotation set, and holds {min(foreign)!r}. Choose a new or empty folder for --out."
        )
