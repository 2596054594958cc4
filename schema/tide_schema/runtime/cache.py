"""Where TIDE keeps what can be made again, and its note of where each set's images are."""

import os
from pathlib import Path

import platformdirs

_REMEMBERED_FOLDERS = 8


def cache_folder(name: str) -> Path:
    """A folder under `$TIDE_CACHE`, or else under the user's cache folder."""
    folder = Path(os.environ.get("TIDE_CACHE") or platformdirs.user_cache_path("tide")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remember_images(content_id: str, folder: Path) -> None:
    """Note where a set's images are. The note stays out of the set, which must hold no local path."""
    folders = dict.fromkeys([folder.resolve(), *remembered_images(content_id)])
    note = b"\0".join(map(os.fsencode, list(folders)[:_REMEMBERED_FOLDERS]))
    (cache_folder("locations") / content_id).write_bytes(note)


def remembered_images(content_id: str) -> list[Path]:
    """The folders that this machine built the set from and that still exist, newest first."""
    note = cache_folder("locations") / content_id
    names = note.read_bytes().split(b"\0") if note.exists() else []
    return [folder for name in names if name and (folder := Path(os.fsdecode(name))).is_dir()]
