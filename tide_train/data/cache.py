"""A frozen backbone's features on disk, one file a picture, within a bound."""

import hashlib
import math
import os
import threading
from contextlib import suppress

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn

from tide_schema.errors import TideError
from tide_schema.runtime import cache_folder, write_file
from tide_train.model.backbones import Features

_BOUND = "TIDE_FEATURE_CACHE_GB"
_REVISION = b"2"  # Raise it whenever a view or the resizing changes.


class FeatureCache:
    """Features by the backbone's weights and a name. When it is full, those least recently used go."""

    def __init__(self, backbone: nn.Module, image_size: int) -> None:
        self._folder = cache_folder("features")
        self._digest = hashlib.sha256(_REVISION + f" {image_size} ".encode())
        for tensor in backbone.state_dict().values():
            self._digest.update(tensor.cpu().contiguous().numpy())
        self.bound = _bound()
        self._used: int | None = None
        self._lock = threading.Lock()

    def get(self, name: str) -> Features | None:
        """A batch of one in float16, or None if it is absent or damaged."""
        path = self._folder / self._file(name)
        try:
            os.utime(path)
            return Features(**load(path.read_bytes()))
        except (FileNotFoundError, SafetensorError):
            return None

    def put(self, name: str, features: Features) -> None:
        """Keep a batch of one."""
        content = save({key: tensor.cpu().clone().contiguous() for key, tensor in features._asdict().items()})
        if len(content) > self.bound:
            return
        with self._lock:
            if self._used is None or self._used + len(content) > self.bound:
                self._used = self._trim(len(content))
            self._used += len(content)
        with suppress(FileNotFoundError):  # Another process may have trimmed it.
            write_file(self._folder / self._file(name), content)

    def _file(self, name: str) -> str:
        digest = self._digest.copy()
        digest.update(name.encode())
        return f"{digest.hexdigest()[:40]}.safetensors"

    def _trim(self, wanted: int) -> int:
        """Make room, with a tenth to spare so that this is rare. Returns the bytes in use."""
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        used = sum(size for _, size, _ in files)
        if used + wanted > self.bound:
            for _, size, path in sorted(files):
                if used + wanted <= 0.9 * self.bound:
                    break
                path.unlink(missing_ok=True)
                used -= size
        return used


def _bound() -> int:
    text = os.environ.get(_BOUND) or "20"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise TideError(f"{_BOUND} must be a number of gigabytes, not {text!r}.")
