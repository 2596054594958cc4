"""A run's folder while it is trained: one writer, and nothing replaced until the new run is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tide_schema.errors import TideError
from tide_schema.runtime import locked, replacing, write_file
from tide_schema.runtime.replace import finish_replacing
from tide_train import runs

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
    with locked(folder) as work:
        finish_replacing(folder, _RUN_FILES)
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
        shutil.rmtree(work, ignore_errors=True)


def finish(folder: Path, files: dict[str, bytes | str]) -> None:
    """Put a run's files in place of any earlier run's, all at once."""
    with replacing(folder, _RUN_FILES) as new:
        for name, content in files.items():
            write_file(new / name, content)
