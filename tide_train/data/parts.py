"""Fixed parts of a domain, chosen by hash, so that they are the same for every run and on every machine."""

import hashlib
from collections.abc import Iterable

from tide_schema.images import ImageFile
from tide_train.results import Part


def rank(text: str) -> int:
    """A number that is fixed for a text, and otherwise as good as random."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def choose_part(files: Iterable[ImageFile], part: Part, limit: int | None) -> list[ImageFile]:
    """`design` is the fifth whose key's rank divides by 5, and `report` the rest. `limit` keeps the lowest ranks."""
    chosen = [file for file in files if part == "all" or (rank(file.key) % 5 == 0) == (part == "design")]
    return sorted(chosen, key=lambda file: rank(file.key))[:limit]
