"""`mark`: serve the page on this machine until Ctrl-C."""

import logging
import secrets
import shlex
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from tide_annotate.marking.assistant import Assistant
from tide_annotate.marking.builds import Builds
from tide_annotate.marking.server import make_app
from tide_annotate.marking.workspace import Workspace
from tide_annotate.review.commands import build_words
from tide_annotate.review.suggest import check_outside
from tide_schema.errors import TideError
from tide_schema.format import layout
from tide_schema.images import list_images
from tide_schema.runtime import locked


@dataclass(frozen=True)
class Marked:
    """The `folder` of marks, how many `images` have marks there, and the command that builds from them."""

    folder: Path
    images: int
    command: str

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return f"{self.images:,} images have marks in {self.folder}.\nTo build the set: {self.command}"


def mark(
    dataset: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    set: str | Path | None = None,
    port: int = 0,
    browser: bool = True,
    device: str | None = None,
) -> Marked:
    """Serve a page for marking the parts of `dataset`'s images, and return after Ctrl-C.

    dataset: a built-in name, a Hub dataset id, or a folder of images. `data` is a copy of it on disk.
    out: the folder of marks, by default `<dataset>-marks`. Marks that are there already are kept.
    set: the set that the page builds, by default `<dataset>-tide`. One that exists keeps its options and other marks.
    port: the port on 127.0.0.1; by default any free one. browser: whether to open the page.
    device: a torch device; by default CUDA, MPS or the CPU, whichever is there.
    """
    with serving(dataset, data=data, out=out, set=set, port=port, device=device) as (address, workspace):
        print(f"Mark at {address}\nEach change is saved in {workspace.folder.path}. Ctrl-C stops.", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            if browser:
                webbrowser.open(address)
            while True:
                time.sleep(60)
    command = shlex.join(["tide-annotate", *build_words(workspace.build_arguments())])
    return Marked(workspace.folder.path, len(workspace.folder.marked), command)


@contextmanager
def serving(
    dataset: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    set: str | Path | None = None,
    port: int = 0,
    device: str | None = None,
) -> Iterator[tuple[str, Workspace]]:
    """Serve the page on other threads, and yield its address. The arguments are those of `mark`."""
    listing = list_images(dataset, data)
    name = listing.info.name.rpartition("/")[2]
    marks, annotations = Path(out or f"{name}-marks"), Path(set or f"{name}-tide")
    check_outside(listing, marks)
    here, there = marks.resolve(), annotations.resolve()
    if here.is_relative_to(there) or there.is_relative_to(here) or (marks / layout.MANIFEST).exists():
        raise TideError("The marks come with copies of images, so --out must be a folder apart from any set.")
    with ExitStack() as stack:
        stack.enter_context(locked(marks, "`tide-annotate mark`"))
        workspace, token = Workspace(listing, marks, annotations, device), secrets.token_hex(16)
        assistant, builds = Assistant(workspace), Builds(workspace)
        stack.callback(assistant.stop)
        stack.callback(builds.stop)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever thumbnails wait in line.
        sockets: dict[int, Any] = {}
        stack.callback(wasyncore.close_all, sockets)
        try:
            app = make_app(workspace, assistant, builds, token)
            server: Any = create_server(app, sockets, host="127.0.0.1", port=port, threads=6)
        except (OSError, ValueError) as error:
            raise TideError(
                f"Cannot listen on port {port}: {error}. Choose another --port, or leave it out."
            ) from error
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.effective_port}/{token}/", workspace
        finally:
            server.task_dispatcher.shutdown()
            # The server's loop ends once it has no sockets, which only its own thread may close.
            server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
            thread.join()
