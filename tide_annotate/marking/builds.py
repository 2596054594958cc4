"""The page's build button: `build` and then `show`, each in a process of its own, so that marking goes on."""

import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tide_annotate.marking.folder import Conflict
from tide_annotate.marking.workspace import Workspace
from tide_annotate.review.commands import build_words

# -P keeps a user's own files in the current folder from being imported.
PROGRAM = [sys.executable, "-P", "-X", "utf8", "-m", "tide_annotate"]

_GALLERY_IMAGES = 5000
_PROGRESS = re.compile(r".+: ([\d,]+) of ([\d,]+), .+ left")


class Status(BaseModel):
    """`text` is the present step, the build's summary or its error. `done` is the step's finished share, if known."""

    state: Literal["idle", "running", "built", "failed"] = "idle"
    text: str = ""
    done: float | None = None


class Builds:
    """Runs one build at a time."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._lock, self._stopped = workspace, threading.Lock(), False
        self._process: subprocess.Popen[str] | None = None
        self.status = Status()
        self.gallery = Path(f"{workspace.set_folder.resolve()}-review", "index.html")

    def start(self) -> None:
        """Build the set from the marks as they are now."""
        with self._lock:
            if self.status.state == "running":
                raise Conflict("A build is running already.")
            self.status = Status(state="running", text="Building the set")
            threading.Thread(target=self._build, daemon=True).start()

    def stop(self) -> None:
        """End a running build. The next one resumes it."""
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.terminate()

    def _build(self) -> None:
        workspace = self._workspace
        show = ["show", str(workspace.set_folder.resolve()), "--out", str(self.gallery.parent)]
        if len(workspace.listing.files) > _GALLERY_IMAGES:
            show += ["--limit", str(max(1, _GALLERY_IMAGES // (len(workspace.classes) * len(workspace.domains))))]
        try:
            summary = self._run(build_words(workspace.build_arguments()))
            self.status = Status(state="running", text="Drawing the gallery")
            self._run(show)
            self.status = Status(state="built", text=summary.partition("\nNext: ")[0])
        except OSError as error:
            self.status = Status(state="failed", text=str(error))

    def _run(self, words: list[str]) -> str:
        """What a command printed. Its lines of progress go to `status`, and the others into the error if it fails."""
        with tempfile.TemporaryFile() as printed:
            with self._lock:
                if self._stopped:
                    raise ChildProcessError("Stopped.")
                self._process = subprocess.Popen(
                    [*PROGRAM, *words], stdout=printed, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
                )
            notes = []
            with self._process as process:
                for line in process.stderr or ():
                    if counts := _PROGRESS.fullmatch(line.strip()):
                        done, total = (int(count.replace(",", "")) for count in counts.groups())
                        self.status = Status(state="running", text=line.strip(), done=done / total)
                    else:
                        notes.append(line)
            if process.returncode:
                raise ChildProcessError("".join(notes[-40:]) or f"`{words[0]}` ended with code {process.returncode}.")
            printed.seek(0)
            return printed.read().decode(errors="replace")
