"""Where TIDE keeps what can be made again, and its note of where each set's images are."""

import logging
import math
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from tide_schema.runtime.atomic import write_file

_REMEMBERED_FOLDERS = 8


def cache_root() -> Path:
    """`$TIDE_CACHE`, or else TIDE's folder in the user's cache."""
    return Path(os.environ.get("TIDE_CACHE") or platformdirs.user_cache_path("tide"))


def cache_folder(name: str) -> Path:
    """A folder in the cache. It may not exist if the cache is read-only."""
    folder = cache_root() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_in_cache(path: Path, content: bytes | str) -> None:
    """Write a file that the command can do without. A full or read-only cache gives one warning and no error."""
    try:
        write_file(path, content)
    except FileNotFoundError:
        pass  # Another process trimmed the cache meanwhile.
    except OSError as error:
        _warn_once(f"Nothing is being cached in {path.parent}: {error.strerror}. Set TIDE_CACHE to another folder.")


def mark_used(path: Path) -> None:
    """Make an entry the last that `trim_cache` deletes, if it exists and the cache can be written to."""
    with suppress(OSError):
        os.utime(path)


def trim_cache(folder: Path, *, most_entries: float = math.inf, most_bytes: float = math.inf) -> int:
    """Delete a folder's least recently used entries until the rest fit, and return the bytes that those take.

    An entry may be a folder, but only files count towards `most_bytes`.
    """
    entries = []
    for path in folder.glob("*"):
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, 0 if path.is_dir() else status.st_size, path))
    count, used = len(entries), sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if count <= most_entries and used <= most_bytes:
            break
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        count, used = count - 1, used - size
    return used


def remember_images(content_id: str, folder: Path) -> None:
    """Note where a set's images are. The note stays out of the set, which must hold no local path."""
    folders = dict.fromkeys([folder.resolve(), *remembered_images(content_id)])
    note = b"\0".join(map(os.fsencode, list(folders)[:_REMEMBERED_FOLDERS]))
    keep_in_cache(cache_folder("locations") / content_id, note)


def remembered_images(content_id: str) -> list[Path]:
    """The folders that this machine built the set from and that still exist, newest first."""
    try:
        names = (cache_root() / "locations" / content_id).read_bytes().split(b"\0")
    except OSError:
        return []
    return [Path(os.fsdecode(name)) for name in names if os.path.isdir(name)]  # noqa: PTH112 (Path.is_dir may raise)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("tide").warning(message)
