"""How both halves talk to a terminal: notes and progress on stderr, and mistakes without a traceback."""

import errno
import io
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from tide_schema.errors import TideError
from tide_schema.runtime.cache import cache_root

log = logging.getLogger("tide")

_SECONDS_BETWEEN_LINES = 15
_DISK_FAULTS = {
    errno.ENOSPC: ("No space left on the disk", "Free some space and run the command again."),
    errno.EDQUOT: ("Your disk quota is used up", "Free some space and run the command again."),
    errno.EROFS: ("The disk is read-only", "Choose a place that you can write to with --out."),
    errno.EACCES: ("Permission denied", "Change its permissions, or choose another place."),
}


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(n)`. A terminal gets a bar with the time left; a log file gets a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
        with Progress(*columns, MofNCompleteColumn(), console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda n: bar.advance(task, n)
        return

    done, started = 0, time.monotonic()
    printed = started

    def advance(n: int) -> None:
        nonlocal done, printed
        done, now = done + n, time.monotonic()
        if done and now - printed >= _SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - started) * max(total - done, 0) / done))
            print(f"{description}: {done:,} of {total:,}, {left} left", file=sys.stderr, flush=True)
            printed = now

    yield advance


def run_command(app: Callable[[], object], extra: str) -> None:
    """Run the command line of the half that the pip extra `extra` installs."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.filterwarnings("ignore", module="PIL")  # About metadata and sizes that the image loader deals with.
    try:
        app()
    except TideError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is not installed. In the project's folder, run: pip install '.[{extra}]'")
    except OSError as error:
        sys.exit(f"Error: {disk_fault(error) or error}")


def disk_fault(error: BaseException) -> str | None:
    """The cause and the cure if the error is that of a full or read-only disk or of a denied access, else None."""
    if not isinstance(error, OSError) or error.errno not in _DISK_FAULTS:
        return None
    cause, cure = _DISK_FAULTS[error.errno]
    if not isinstance(error.filename, str | os.PathLike):
        return f"{cause}. {cure}"
    from huggingface_hub.constants import HF_HOME

    path = Path(error.filename).absolute()
    for root, variable in ((cache_root().absolute(), "TIDE_CACHE"), (Path(HF_HOME).absolute(), "HF_HOME")):
        if path.is_relative_to(root) or root.is_relative_to(path):
            return f"{cause}: {path}. Set {variable} to a folder that you can write to and that has room."
    return f"{cause}: {path}. {cure}"
