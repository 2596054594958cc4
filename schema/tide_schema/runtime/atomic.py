"""Replace a file all at once, so that no reader sees half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` if the block succeeds. A `durable` one reaches the disk first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)  # A failed write names no file, and the partial one means nothing to a user.
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_file(path: Path, content: bytes | str) -> None:
    """Replace a file with bytes, or with text in UTF-8."""
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
