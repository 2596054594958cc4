"""SAM 2.1 tiny (Ravi et al., 2024), which turns clicks and boxes into masks."""

import ctypes
import platform
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tide_annotate.marking.outline import Gesture, Proposal, Propose, without_specks
from tide_schema.format import MAP_SIZE
from tide_schema.hub import model_folder
from tide_vision import image_pool

MODEL = "facebook/sam2.1-hiera-tiny@de431c4043854a71d8101e17995dfe596bf101a5"

_SIDE = 1024
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Sam:
    """The model, loaded on `device`."""

    def __init__(self, device: torch.device) -> None:
        import transformers

        # Clicks are answered while another thread uses the device, which MPS does not survive.
        self._device = torch.device("cpu") if device.type == "mps" else device
        folder = model_folder(MODEL, ["config.json", "model.safetensors"])
        # The checkpoint is the video model's, and transformers would list all that the image model leaves out.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._model = transformers.Sam2Model.from_pretrained(folder, dtype=torch.float32).to(self._device)
        self._model.mask_decoder.transformer.register_forward_pre_hook(_channels_last, with_kwargs=True)

    def embed(self, picture: Image.Image) -> Propose:
        """Do the slow half of the work, and return the quick half, which any thread may call."""
        levels = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)) / 255
        pixels = torch.from_numpy((levels - _MEAN) / _STD).float().permute(2, 0, 1)[None]
        embedding = self._model.get_image_embeddings(pixels.to(self._device))
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)  # Or the process keeps the 600 MB that the encoder has just freed.
        return lru_cache(256)(partial(self._propose, embedding))

    @torch.no_grad()
    def _propose(self, embedding: list[torch.Tensor], gestures: Sequence[Gesture]) -> list[Proposal]:
        clicks = [gesture for gesture in gestures if not gesture.corner]
        prompts: dict[str, list] = {}
        if clicks:
            prompts["input_points"] = [[[[_SIDE * value for value in click.at] for click in clicks]]]
            prompts["input_labels"] = [[[int(click.adds) for click in clicks]]]
        if box := gestures[0].box:
            prompts["input_boxes"] = [[[_SIDE * value for value in box]]]
        # On one thread, since threads that wait for each other are slow while the matcher has the cores.
        with image_pool(self._device):
            tensors = {name: torch.tensor(values, device=self._device) for name, values in prompts.items()}
            found = self._model(image_embeddings=embedding, multimask_output=True, **tensors)
            masks = F.interpolate(found.pred_masks[0], MAP_SIZE, mode="bilinear")[0] > 0
        return list(map(Proposal, map(without_specks, masks.cpu().numpy()), found.iou_scores[0, 0].tolist()))


def _channels_last(_: torch.nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """The decoder reads its grids token by token, which is slow if they are stored channel by channel."""
    grids = kwargs.keys() & {"image_embeddings", "image_positional_embeddings"}
    return args, kwargs | {name: kwargs[name].contiguous(memory_format=torch.channels_last) for name in grids}
