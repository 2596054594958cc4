"""From image files to a backbone's features."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from tide_schema.errors import TideError, listed
from tide_schema.images import ImageFile, UnreadableImage
from tide_schema.runtime import map_ahead, progress
from tide_train.data.cache import FeatureCache
from tide_train.data.views import render
from tide_train.model.backbones import Backbone, Features

Shot = tuple[ImageFile, str]
"""An image and the name of a view."""


def as_batch(pictures: Sequence[np.ndarray]) -> Tensor:
    """Pictures of (height, width, 3) as (batch, 3, height, width) uint8."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)


class Encoder:
    """Runs a backbone without gradients, on its device. With `cached`, no picture goes through it twice."""

    def __init__(self, backbone: Backbone, image_size: int, cached: bool) -> None:
        self.backbone, self.image_size = backbone, image_size
        self.cache = FeatureCache(backbone, image_size) if cached else None
        # A transformer's small batches stay in a CPU's cache.
        self.batch_size = 8 if self.device.type == "cpu" and backbone.token_channels else 64
        self._hashes: dict[ImageFile, str] = {}

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def encode(self, shots: Sequence[Shot]) -> Features:
        """One batch of features."""
        return self._finish(shots, [self._fetch(shot) for shot in shots])

    def stream(self, shots: Sequence[Shot], description: str) -> Iterator[tuple[slice, Features]]:
        """Batches of features in order, each with its place in `shots`, all of which must be readable."""
        unreadable: dict[int, str] = {}
        for rows, features in self.readable(shots, description, unreadable):
            if unreadable:
                break
            yield slice(rows[0], rows[-1] + 1), features
        if unreadable:
            faults = [f"{shots[row][0].key}: {reason}" for row, reason in unreadable.items()]
            raise TideError(f"Images could not be read. Restore them and run again:{listed(faults)}")

    def readable(
        self, shots: Sequence[Shot], description: str, unreadable: dict[int, str]
    ) -> Iterator[tuple[list[int], Features]]:
        """Batches of the shots that can be read, with their rows in `shots`. The others are noted in `unreadable`."""

        def fetch(row: int) -> tuple[int, Features | np.ndarray] | None:
            try:
                return row, self._fetch(shots[row])
            except UnreadableImage as error:
                unreadable[row] = str(error)
                return None

        fetched = filter(None, map_ahead(fetch, range(len(shots)), 4 * self.batch_size))
        with progress(description, len(shots)) as advance:
            while batch := dict(islice(fetched, self.batch_size)):
                some = [shots[row] for row in batch]
                yield list(batch), self._finish(some, list(batch.values()))
                advance(len(batch))

    def pixels(self, shots: Sequence[Shot]) -> Tensor:
        """One batch of pictures, (batch, 3, height, width) uint8."""
        return as_batch([self._pixels(*shot) for shot in shots])

    def _pixels(self, file: ImageFile, view: str) -> np.ndarray:
        return render(file.load, view, self.image_size)

    def _name(self, shot: Shot) -> str:
        file, view = shot
        if file not in self._hashes:
            self._hashes[file] = file.sha256()
        return f"{self._hashes[file]} {view}"

    def _fetch(self, shot: Shot) -> Features | np.ndarray:
        found = self.cache.get(self._name(shot)) if self.cache else None
        return self._pixels(*shot) if found is None else found

    @torch.no_grad()
    def _finish(self, shots: Sequence[Shot], fetched: list[Features | np.ndarray]) -> Features:
        pictures = {row: item for row, item in enumerate(fetched) if isinstance(item, np.ndarray)}
        found = {row: item for row, item in enumerate(fetched) if isinstance(item, Features)}
        if pictures:
            fresh: Features = self.backbone(as_batch(list(pictures.values())).to(self.device))
            if not self.cache:
                return fresh
            # Rounded now as they are on disk, so that a warm cache changes no result.
            fresh = Features(*(tensor.half().cpu() for tensor in fresh))
            for index, row in enumerate(pictures):
                found[row] = fresh.take(slice(index, index + 1))
                self.cache.put(self._name(shots[row]), found[row])
        columns = zip(*(found[row] for row in range(len(shots))), strict=True)
        return Features(*(torch.cat(column).to(self.device).float() for column in columns))
