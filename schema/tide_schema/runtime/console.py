"""How both halves talk to a terminal: notes and progress on stderr, and mistakes without a traceback."""

import errno
import io
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from tide_schema.errors import TideError

log = logging.getLogger("tide")

_SECONDS_BETWEEN_LINES = 15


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
    try:
        app()
    except TideError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is not installed. In the project's folder, run: pip install '.[{extra}]'")
    except OSError as error:
        cure = " Free some space and run the command again." if error.errno == errno.ENOSPC else ""
        sys.exit(f"Error: {error}.{cure}")
