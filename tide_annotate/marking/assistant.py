"""The models' thread, which works ahead of the person: it embeds pictures, refits and picks the next picture."""

import os
import sys
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from tide_annotate.building.workers import Workers
from tide_annotate.marking.outline import Propose
from tide_annotate.marking.workspace import NotFound, Workspace
from tide_schema.errors import TideError
from tide_schema.images import UnreadableImage
from tide_schema.runtime import log

if TYPE_CHECKING:
    from tide_annotate.marking.preview import Preview
    from tide_annotate.marking.sam import Sam
    from tide_annotate.transfer.interface import Features, Matcher

K = TypeVar("K")
V = TypeVar("V")
Place = tuple[tuple[str, ...], str]
"""A class or a family's classes, and a domain."""

_EMBEDDINGS = 6
_PREVIEWS = 2
_NICENESS = 10
"""Working ahead gives way to a click and to the browser."""


@dataclass(frozen=True)
class _Focus:
    place: Place
    key: str | None
    since: float = field(default_factory=time.monotonic)


class Assistant:
    """`embedded` has the segmenter for each picture that is ready for clicks. A fault says why a model cannot help."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.embedded: dict[str, Propose] = {}
        self.previews: dict[Place, Preview] = {}
        self.segmenter_fault: str | None = None
        self._matcher_faults: dict[Place, tuple[float, str]] = {}
        self._focus: _Focus | None = None
        self._seen: set[str] = set()
        self._upcoming: dict[Place, str] = {}
        self._wake, self._stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the thread after its present step. Python would abort if it exited while torch is at work there."""
        self._stopped = True
        self._wake.set()
        self._thread.join()

    def place(self, label: str, domain: str) -> Place:
        """The place of a class's images in a domain."""
        classes = self._workspace.members(label)
        if not any(file.key in self._workspace.images for file in self._workspace.files(classes, domain)):
            raise NotFound(f"{label!r} has no images to mark in {domain!r}.")
        return classes, domain

    def look_at(self, key: str) -> None:
        """Work for this picture from now on."""
        image = self._workspace.image(key)
        focus = _Focus(self.place(image.label, image.domain), key)
        if not self._focus or (self._focus.place, self._focus.key) != (focus.place, key):
            self._seen.add(key)
            self._focus = focus
            self._wake.set()

    def offer(self, place: Place) -> str | None:
        """The picture to mark next, or None while that is being worked out."""
        if not self._focus or self._focus.place != place:
            self._focus = _Focus(place, None)
            self._wake.set()
        if (key := self._choose(place)) == "":
            raise NotFound("Every picture here is marked.")
        if key:
            self._seen.add(key)  # Even if it cannot be opened.
        return key

    def matcher_fault(self, place: Place) -> str | None:
        """Why there are no maps. The matcher is tried again after each edit."""
        edited, fault = self._matcher_faults.get(place, (None, None))
        return fault if edited == self._workspace.edited else None

    def _choose(self, place: Place) -> str | None:
        """An empty key if all are marked. A choice stands until it is opened, since it has been embedded ahead."""
        workspace, preview = self._workspace, self.previews.get(place)
        done = workspace.folder.marked | workspace.folder.elsewhere.keys()
        if (key := self._upcoming.get(place)) and key not in done and key not in self._seen:
            return key
        keys = [file.key for file in workspace.files(*place) if file.key in workspace.images]
        ranked = preview.ranked(len(done.intersection(keys))) if preview else None
        if ranked is None and place not in self._matcher_faults:
            return None
        left = [key for key in [*(ranked or []), *keys] if key not in done]
        if self._seen.issuperset(left):  # All were skipped, so they come round again.
            self._seen -= set(left) - {self._focus.key if self._focus else None}
        self._upcoming[place] = next((key for key in left if key not in self._seen), left[0] if left else "")
        return self._upcoming[place]

    def _work(self) -> None:
        if sys.platform == "linux":  # Elsewhere this would slow the whole process.
            os.nice(_NICENESS)
        while not self._stopped:
            self._wake.clear()
            focus = self._focus
            if not (focus and (self._embed(focus.key) or self._map(focus) or self._embed(self._choose(focus.place)))):
                self._wake.wait(0.25)

    def _embed(self, key: str | None) -> bool:
        if not key or key in self.embedded or self.segmenter_fault:
            return False
        try:
            from tide_annotate.transfer.interface import working_picture

            picture = working_picture(self._workspace.images[key].read())
            self.embedded = _with_newest(self.embedded, key, self._segmenter.embed(picture), _EMBEDDINGS)
        except UnreadableImage:
            self._seen.add(key)
            return False
        except Exception as error:
            self.segmenter_fault = _reported(error)
        return True

    def _map(self, focus: _Focus) -> bool:
        if self.matcher_fault(focus.place):
            return False
        edited = self._workspace.edited
        try:
            from tide_annotate.marking.preview import Preview

            preview = self.previews.get(focus.place) or Preview(self._workspace, *focus.place, *self._transfer)
            self.previews = _with_newest(self.previews, focus.place, preview, _PREVIEWS)
            return preview.step(focus.key, focus.since)
        except Exception as error:
            self._matcher_faults[focus.place] = edited, _reported(error)
            return True

    @cached_property
    def _segmenter(self) -> "Sam":
        from tide_annotate.marking import sam

        return sam.Sam(Workers().device(self._workspace.request().device))

    @cached_property
    def _transfer(self) -> tuple["Features", "Matcher"]:
        return self._workspace.request().transfer(Workers())


def _with_newest(entries: dict[K, V], key: K, value: V, most: int) -> dict[K, V]:
    """A new dictionary, since other threads may be reading the old one."""
    return dict([*((k, v) for k, v in entries.items() if k != key), (key, value)][-most:])


def _reported(error: Exception) -> str:
    """Marking goes on without a model, whatever went wrong with it."""
    log.warning(f"Going on without a model: {error}", exc_info=not isinstance(error, TideError))
    return str(error) or type(error).__name__
