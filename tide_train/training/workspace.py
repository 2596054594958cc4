"""A run's folder while it is trained: one writer, and nothing replaced until the new run is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tide_schema.errors import TideError
from tide_schema.runtime import write_file
from tide_train import runs

_LOCK = ".tide-lock"
_PLAN = "plan"
_RUN_FILES = (*runs.PUBLIC_FILES, runs.REPORT, runs.LOCATIONS)


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds a finished run, unless asked, or anything that is not a run."""
    if folder.exists() and not folder.is_dir():
        raise TideError(f"{folder} is a file. Choose a folder for --out.")
    if (folder / runs.INFO).is_file() and f'"{runs.FORMAT_NAME}"'.encode() in (folder / runs.INFO).read_bytes():
        if not overwrite:
            raise TideError(f"{folder} already holds a run. Choose another --out, or replace it with --overwrite.")
    elif not (folder / runs.WORK / _PLAN).exists() and (foreign := sorted(folder.glob("[!.]*"))):
        raise TideError(
            f"{folder} is not a run, and holds {foreign[0].name!r}. Choose a new or empty folder for --out."
        )


@contextmanager
def claim(folder: Path, plan: str, overwrite: bool) -> Iterator[None]:
    """Lock the folder and prepare its work folder. Checkpoints are kept only if they follow the same `plan`."""
    work = folder / runs.WORK
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout as error:
        raise TideError(f"Another command is writing to {folder}. Wait for it, or choose another --out.") from error
    with lock:
        check_free(folder, overwrite)
        if (work / _PLAN).exists() and (work / _PLAN).read_text() != plan:
            if not overwrite and any(work.glob("*.safetensors")):
                raise TideError(
                    f"{folder} holds an unfinished run with another set, source, recipe or seed. "
                    "Run its command again to resume it, or discard it with --overwrite."
                )
            shutil.rmtree(work)
        work.mkdir(exist_ok=True)
        write_file(work / _PLAN, plan)
        yield


def finish(folder: Path, files: dict[str, bytes | str]) -> None:
    """Put a run's files in place of any earlier run's. The old description leaves first and the new one comes last."""
    work = folder / runs.WORK
    for name, content in files.items():
        write_file(work / name, content)
    for name in _RUN_FILES:
        (folder / name).unlink(missing_ok=True)
    for name in sorted(files, key=lambda name: name == runs.INFO):
        (work / name).replace(folder / name)
    with suppress(OSError):
        shutil.rmtree(work)
