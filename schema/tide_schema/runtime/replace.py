"""Replace our files in a folder all at once, by one writer at a time, and leave the user's other files alone."""

import errno
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tide_schema.errors import TideError

WORK = ".tide-work"
"""The folder, inside a set or a run, that holds unfinished work."""

_LOCK = ".tide-lock"


@contextmanager
def locked(folder: Path, writer: str = "command") -> Iterator[Path]:
    """Make and lock `folder`, and yield the work folder inside it. The holder may lock it again.

    `writer` is what the message calls another process that holds the lock.
    """
    from filelock import FileLock, Timeout

    work, made = folder / WORK, not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.resolve() / _LOCK, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout as error:
        raise TideError(f"Another {writer} is writing to {folder}. Wait for it, or choose another --out.") from error
    try:
        work.mkdir(exist_ok=True)
        yield work
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and error.filename is None:
            error.filename = str(folder)
        raise
    finally:
        if lock.lock_counter == 1:
            # Leave nothing behind that holds no work. filelock copes with a lock file that its holder deletes.
            for remove in (work.rmdir, (folder / _LOCK).unlink, *([folder.rmdir] if made else [])):
                with suppress(OSError):
                    remove()
        lock.release()


@contextmanager
def replacing(folder: Path, ours: Sequence[str]) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its contents replace the entries of `folder` named in `ours`.

    The first name in `ours` leaves first and arrives last, so a reader who finds it never finds a mixture.
    """
    with locked(folder) as work:
        finish_replacing(folder, ours)
        new = work / "new"
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        try:
            yield new
            (work / "old").mkdir(exist_ok=True)
            new.rename(work / "ready")
        finally:
            shutil.rmtree(new, ignore_errors=True)
        finish_replacing(folder, ours)


def half_replaced(folder: Path) -> bool:
    """Whether `replacing` was stopped while it moved the new files into place."""
    return any((folder / WORK / step).exists() for step in ("ready", "arriving"))


def finish_replacing(folder: Path, ours: Sequence[str]) -> None:
    """Move the new files into place, from wherever that stopped. The caller holds the lock."""
    ready, arriving, old = (folder / WORK / step for step in ("ready", "arriving", "old"))
    if ready.exists():
        for name in ours:
            if (folder / name).exists():
                (folder / name).rename(old / name)
        ready.rename(arriving)
    if arriving.exists():
        for path in sorted(arriving.iterdir(), key=lambda path: path.name in ours[:1]):
            path.replace(folder / path.name)
        arriving.rmdir()
    shutil.rmtree(old, ignore_errors=True)
