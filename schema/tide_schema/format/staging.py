"""Replace the set in a folder all at once, by one writer at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tide_schema.errors import FormatError, TideError
from tide_schema.format import layout
from tide_schema.format.files import parse_manifest

_LOCK = ".tide-lock"


@contextmanager
def claim(folder: Path) -> Iterator[Path]:
    """Lock a folder that is new, empty or a set, and yield the work folder inside it. A holder may nest it."""
    work = folder / layout.WORK
    if not any((work / step).exists() for step in ("ready", "arriving")):
        _check_ours(folder)
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.resolve() / _LOCK, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout as error:
        raise TideError(f"Another build is writing to {folder}. Wait for it, or choose another --out.") from error
    try:
        work.mkdir(exist_ok=True)
        _move_into_place(folder)
        yield work
    finally:
        if lock.lock_counter == 1:
            # Leave nothing behind that holds no work. filelock copes with a lock file that its holder deletes.
            for remove in (work.rmdir, (folder / _LOCK).unlink, *([folder.rmdir] if made else [])):
                with suppress(OSError):
                    remove()
        lock.release()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write a set in. If the block succeeds, that set replaces the one in `folder`."""
    with claim(folder) as work:
        new = work / "new"
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        try:
            yield new
            (work / "old").mkdir(exist_ok=True)
            new.rename(work / "ready")
        finally:
            shutil.rmtree(new, ignore_errors=True)
        _move_into_place(folder)


def _move_into_place(folder: Path) -> None:
    """Finish a swap from wherever it stopped. The old manifest leaves first and the new one comes last."""
    ready, arriving, old = (folder / layout.WORK / step for step in ("ready", "arriving", "old"))
    if ready.exists():
        for name in layout.TOP_LEVEL:
            if (folder / name).exists():
                (folder / name).rename(old / name)
        ready.rename(arriving)
    if arriving.exists():
        for name in reversed(layout.TOP_LEVEL):
            if (arriving / name).exists():
                (arriving / name).rename(folder / name)
        arriving.rmdir()
    shutil.rmtree(old, ignore_errors=True)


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
    names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    if foreign := names.intersection(layout.TOP_LEVEL) if (folder / layout.WORK).is_dir() else names:
        raise TideError(
            f"{folder} is not an annotation set, and holds {min(foreign)!r}. Choose a new or empty folder for --out."
        )
