"""From image files to a backbone's features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tide_schema.errors import TideError, listed
from tide_schema.images import ImageFile, UnreadableImage
from tide_schema.runtime import map_ahead, progress
from tide_train.data.cache import FeatureCache
from tide_train.data.views import ImageView
from tide_vision import Backbone, ImagePool, Inference, Tokens, image_pool

_Result = TypeVar("_Result")
_CNN_STEP = 14  # A CNN takes any size. Its larger views are those of DINOv2.


def as_batch(pictures: Sequence[np.ndarray]) -> Tensor:
    """Pictures of (height, width, 3) as (batch, 3, height, width) uint8."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)


class Encoder:
    """Runs a backbone as it is now, on its device and in its fastest precision. If `cached`, once for each picture."""

    def __init__(self, backbone: Backbone, image_size: int, cached: bool) -> None:
        self.backbone, self.image_size = backbone, image_size
        self.run = Inference(backbone)
        self.cache = FeatureCache(backbone, f"{image_size} {self.run.precision}") if cached else None
        # A CPU gives each thread a batch of its own, small enough to stay in that core's cache.
        self.batch_size = 64 if self.device.type != "cpu" else 2 if backbone.patch else 8
        self._hashes: dict[ImageFile, str] = {}

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def encode(self, views: Sequence[ImageView]) -> Tokens:
        """One batch of features."""
        return self._finish(views, [self._fetch(view) for view in views])

    def stream(self, views: Sequence[ImageView], description: str) -> Iterator[tuple[slice, Tokens]]:
        """Batches of features in order, each with its place in `views`, all of which must be readable."""
        unreadable: dict[int, str] = {}
        for rows, features in self.apply(lambda _, features: features, views, description, unreadable):
            if unreadable:
                break
            yield slice(rows[0], rows[-1] + 1), features
        if unreadable:
            faults = [f"{views[row].file.key}: {reason}" for row, reason in unreadable.items()]
            raise TideError(f"Images could not be read. Restore them and run again:{listed(faults)}")

    def apply(
        self,
        function: Callable[[list[int], Tokens], _Result],
        views: Sequence[ImageView],
        description: str,
        unreadable: dict[int, str],
    ) -> Iterator[tuple[list[int], _Result]]:
        """For each batch in order, its rows in `views` and what a `function` makes of those rows and their features.

        The function may run on any thread. Views that cannot be read are left out, and noted in `unreadable`.
        """

        def fetch(row: int) -> tuple[int, Tokens | np.ndarray] | None:
            try:
                return row, self._fetch(views[row])
            except UnreadableImage as error:
                unreadable[row] = str(error)
                return None

        @torch.no_grad()
        def finish(batch: dict[int, Tokens | np.ndarray]) -> tuple[list[int], _Result]:
            return list(batch), function(list(batch), self._finish([views[row] for row in batch], [*batch.values()]))

        fetched = filter(None, map_ahead(fetch, range(len(views)), 4 * self.batch_size))
        # Threads that share a batch wait for each other, so they do that only if there is not one for each.
        apart = self.device.type == "cpu" and len(views) >= self.batch_size * torch.get_num_threads()
        threads = image_pool(self.device) if apart else nullcontext(ImagePool())
        with progress(description, len(views)) as advance, threads as pool:
            for rows, result in pool.stream(finish, iter(lambda: dict(islice(fetched, self.batch_size)), {})):
                yield rows, result
                advance(len(rows))

    def pixels(self, views: Sequence[ImageView]) -> Tensor:
        """One batch of pictures, (batch, 3, height, width) uint8."""
        return as_batch(list(map(self._pixels, views)))

    def _pixels(self, view: ImageView) -> np.ndarray:
        return view.render(self.image_size, self.backbone.patch or _CNN_STEP)

    def _name(self, view: ImageView) -> str:
        if view.file not in self._hashes:
            self._hashes[view.file] = view.file.sha256()
        return f"{self._hashes[view.file]} {view.style} {view.augmentation}"

    def _fetch(self, view: ImageView) -> Tokens | np.ndarray:
        found = self.cache.get(self._name(view)) if self.cache else None
        return self._pixels(view) if found is None else found

    def _finish(self, views: Sequence[ImageView], fetched: list[Tokens | np.ndarray]) -> Tokens:
        pictures = {row: item for row, item in enumerate(fetched) if isinstance(item, np.ndarray)}
        found = {row: item for row, item in enumerate(fetched) if isinstance(item, Tokens)}
        if pictures:
            fresh = self.run(as_batch(list(pictures.values())))
            if not self.cache:
                return fresh
            # Rounded now as they are on disk, so that a warm cache changes no result.
            fresh = Tokens(*(tensor.half().cpu() for tensor in fresh))
            for index, row in enumerate(pictures):
                found[row] = fresh.take(slice(index, index + 1))
                self.cache.put(self._name(views[row]), found[row])
        columns = zip(*(found[row] for row in range(len(views))), strict=True)
        return Tokens(*(torch.cat(column).to(self.device).float() for column in columns))
