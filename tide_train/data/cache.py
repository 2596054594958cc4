"""A frozen backbone's features on disk, one file a picture, within a bound."""

import hashlib
import math
import os
import tempfile
import threading
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from safetensors.torch import load, save

from tide_schema.errors import TideError
from tide_schema.runtime import cache_folder, keep_in_cache, mark_used, trim_cache
from tide_vision import Backbone, Tokens

_BOUND = "TIDE_FEATURE_CACHE_GB"
_REVISION = 3  # Raise it whenever a view, the resizing or the files' layout changes.


class FeatureCache:
    """Features by a backbone, its `settings` and a name. When it is full, those least recently used go."""

    def __init__(self, backbone: Backbone, settings: str) -> None:
        self._folder = cache_folder("features")
        self._digest = hashlib.sha256(f"{_REVISION} {settings} {backbone.info.model_dump_json()}".encode())
        for tensor in backbone.state_dict().values():
            self._digest.update(tensor.cpu().contiguous().numpy())
        self.bound = _bound()
        self._used: dict[Path, int] = {}
        self._lock = threading.Lock()

    def get(self, name: str) -> Tokens | None:
        """A batch of one in float16, or None if it is absent or damaged."""
        file = self._file(name)
        for path in (self._folder / file, Path(_spare(self._folder).name, file)):
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[-4:] == _checksum(file, content := stored[:-4]):
                    mark_used(path)
                    return Tokens(**load(content))
        return None

    def put(self, name: str, features: Tokens) -> None:
        """Keep a batch of one."""
        content = save({key: tensor.cpu().clone().contiguous() for key, tensor in features._asdict().items()})
        file = self._file(name)
        content += _checksum(file, content)
        if len(content) > self.bound:
            return
        for folder in (self._folder, Path(_spare(self._folder).name)):
            self._make_room(folder, len(content))
            keep_in_cache(folder / file, content)
            if os.path.exists(folder / file):  # noqa: PTH110 (Path.exists may raise)
                return

    def _file(self, name: str) -> str:
        digest = self._digest.copy()
        digest.update(name.encode())
        return f"{digest.hexdigest()[:40]}.features"

    def _make_room(self, folder: Path, wanted: int) -> None:
        with self._lock:
            if folder not in self._used:
                self._used[folder] = trim_cache(folder, most_bytes=self.bound)
            if self._used[folder] + wanted > self.bound:  # A tenth is left spare, so that this is rare.
                self._used[folder] = trim_cache(folder, most_bytes=0.9 * self.bound - wanted)
            self._used[folder] += wanted


@cache
def _spare(folder: Path) -> tempfile.TemporaryDirectory:
    """Until the process ends, this holds what a full or read-only folder cannot, or each step would compute it anew."""
    return tempfile.TemporaryDirectory(prefix="tide-features-")


def _checksum(file: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(file.encode())).to_bytes(4)


def _bound() -> int:
    text = os.environ.get(_BOUND) or "20"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise TideError(f"{_BOUND} must be a number of gigabytes, not {text!r}.")
