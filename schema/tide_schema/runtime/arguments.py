"""Arguments that may be given once or several times."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload


@overload
def as_list(given: str | Iterable[str] | None) -> list[str]: ...
@overload
def as_list(given: Path | Iterable[str | Path]) -> list[str | Path]: ...
def as_list(given: Any) -> list[Any]:
    """One name or path, several or none, as a list."""
    if given is None:
        return []
    return [given] if isinstance(given, str | os.PathLike) else list(given)
