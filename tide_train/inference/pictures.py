"""Whatever a caller has, as image files: paths, folders, PIL images, arrays and tensors."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from tide_schema.errors import TideError
from tide_schema.images import ImageFile, walk

Picture = str | os.PathLike | Image.Image | np.ndarray | Tensor

_CHANNELS = (1, 3, 4)
_ROUNDING = 1e-3


def as_files(images: Picture | Iterable[Picture]) -> list[ImageFile]:
    """One file for each image, in order. A file's key is its path, or `image N` for the Nth, if that is in memory."""
    return [
        ImageFile(each, "", "", None, Path(each))
        if isinstance(each, str)
        else ImageFile(f"image {number}", "", "", None, _encoded(each).getvalue)
        for number, each in enumerate(_one_by_one(images), 1)
    ]


def from_0_to_255(pixels: Tensor) -> Tensor:
    """Pixels that are as in torchvision: integers from 0 to 255, or floats from 0 to 1."""
    if pixels.dtype == torch.uint8:
        return pixels
    full, values = 1 if pixels.is_floating_point() else 255, pixels.float()
    if not ((values >= -_ROUNDING) & (values <= full + _ROUNDING)).all():
        raise TideError(
            f"Pixels must be uint8 from 0 to 255 or floats from 0 to 1, and these are {pixels.dtype} from "
            f"{values.min().item():.3g} to {values.max().item():.3g}. Divide floats by 255, clamp them after a "
            "bicubic resize, and leave out Normalize: the model normalises its own input."
        )
    return values * (255 / full)


def _one_by_one(images: Picture | Iterable[Picture]) -> Iterator[str | Image.Image]:
    if isinstance(images, Image.Image):
        yield images
    elif isinstance(images, np.ndarray | Tensor) and not (isinstance(images, np.ndarray) and images.dtype.kind in "OU"):
        yield from map(_from_pixels, images if images.ndim == 4 else [images])
    elif isinstance(images, str | os.PathLike):
        yield from _below(Path(images)) if Path(images).is_dir() else [os.fspath(images)]
    elif isinstance(images, Iterable):
        for each in images:
            yield from _one_by_one(each)
    else:
        raise TideError(f"An image must be a path, a PIL image, an array or a tensor, not {type(images).__name__}.")


def _below(folder: Path) -> list[str]:
    if not (found := sorted(str(path) for paths in walk(folder).values() for path in paths)):
        raise TideError(f"There are no images in {folder}.")
    return found


def _from_pixels(given: np.ndarray | Tensor) -> Image.Image:
    """An array's channels are last and a tensor's first, unless only the other end can be channels."""
    pixels = given.detach().cpu() if isinstance(given, Tensor) else torch.from_numpy(given.copy())
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    ends = (0, 2) if isinstance(given, Tensor) and given.ndim == 3 else (2, 0)
    axes = [axis for axis in ends if pixels.ndim == 3 and pixels.numel() and pixels.shape[axis] in _CHANNELS]
    if not axes:
        raise TideError(f"An image must have a height, a width and 1, 3 or 4 channels, not {tuple(given.shape)}.")
    levels = from_0_to_255(pixels.float() if pixels.dtype == torch.bool else pixels).float().round().byte()
    return Image.fromarray(levels.movedim(axes[0], 2).squeeze(2).numpy())


def _encoded(picture: Image.Image) -> io.BytesIO:
    """Deep samples and transparency are kept, for the one image loader to treat as it treats a file's."""
    content = io.BytesIO()
    mode = picture.mode if picture.mode[0] in "IF" else "RGBA" if picture.has_transparency_data else "RGB"
    ImageOps.exif_transpose(picture).convert(mode).save(content, "TIFF", compression="raw")
    return content
