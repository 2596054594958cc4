"""The pictures that a stopped build had finished, so that they are not drawn again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tide_schema.runtime import writing


@dataclass(frozen=True)
class Painting:
    """picture: a PNG. masks: (concept, MAP_SIZE, MAP_SIZE) bool; empty where attention found nothing."""

    picture: bytes
    masks: np.ndarray


class Paintings:
    """Finished pictures in the work folder, a file each, and the redraws that no set holds yet."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __contains__(self, name: str) -> bool:
        return (self._folder / f"{name}.npz").exists()

    def __getitem__(self, name: str) -> Painting:
        with np.load(self._folder / f"{name}.npz") as saved:
            return Painting(saved["picture"].tobytes(), saved["masks"])

    def __setitem__(self, name: str, painting: Painting) -> None:
        with writing(self._folder / f"{name}.npz", durable=True) as file:
            np.savez_compressed(file, picture=np.frombuffer(painting.picture, np.uint8), masks=painting.masks)

    def redrawn(self) -> dict[str, int]:
        """By class, how often it has been redrawn."""
        path = self._folder / "redrawn.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def save_redrawn(self, counts: Mapping[str, int]) -> None:
        """Make a redraw outlast a stopped build."""
        with writing(self._folder / "redrawn.json", durable=True) as file:
            file.write(json.dumps(counts).encode())
