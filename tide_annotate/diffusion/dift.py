"""DIFT: the activations of Stable Diffusion's UNet on a noised picture (Tang et al., NeurIPS 2023)."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from PIL import Image

from tide_annotate.diffusion.checkpoint import SD21, Checkpoint, working_dtype
from tide_annotate.transfer.interface import Embedded
from tide_schema.errors import TideError
from tide_schema.format import Stage

PROMPT = "a photo of a {classname}"
GPU_BATCH = 2


class _Reached(Exception):
    """Carries a block's output out of the UNet, which then computes no further."""


def _stop(block: torch.nn.Module, args: Any, output: torch.Tensor) -> NoReturn:
    raise _Reached(output)


def picture_seed(pixels: np.ndarray) -> int:
    """The seed of a resized picture's noise, so that its features do not depend on its name or its neighbours."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:7])


class Dift:
    """The output of `up_blocks[block]` at `timestep`, averaged over `draws` noises, for pictures stretched to `size`.

    The defaults are the published ones. `batch` is the number of pictures in one pass.
    """

    def __init__(
        self,
        device: torch.device,
        model: str | Path | None = None,
        *,
        size: int = 768,
        timestep: int = 261,
        block: int = 1,
        draws: int = 8,
        batch: int | None = None,
    ) -> None:
        self.checkpoint = Checkpoint(model or SD21, "--features dinov2 transfers maps without one.")
        self.batch = batch or (GPU_BATCH if device.type == "cuda" else 1)
        self.save_every = 8 if device.type == "cuda" else 1
        self._device, self._dtype = device, working_dtype(device)
        self._size, self._timestep, self._block, self._draws = size, timestep, block, draws
        self._last_text: dict[str, torch.Tensor] = {}

    @property
    def stage(self) -> Stage:
        """The model, revision and every setting that shapes the grids. Loads no weights."""
        return Stage(
            name="dift",
            model=self.checkpoint.model,
            revision=self.checkpoint.revision,
            settings={
                "size": self._size,
                "timestep": self._timestep,
                "block": self._block,
                "draws": self._draws,
                "prompt": PROMPT,
                "precision": str(self._dtype).removeprefix("torch."),
            },
        )

    def check(self) -> None:
        """Fail now if the checkpoint cannot be reached or is of another kind."""
        self.checkpoint.check()

    @torch.no_grad()
    def describe(self, pictures: Sequence[Image.Image], phrase: str) -> list[Embedded]:
        """Describe pictures of the class called `phrase`."""
        grids: list[torch.Tensor] = []
        for start in range(0, len(pictures), self.batch):
            resized = [p.resize((self._size, self._size)) for p in pictures[start : start + self.batch]]
            grids += self._grids(np.array(resized), phrase)
        return [Embedded(picture, grid) for picture, grid in zip(pictures, grids, strict=True)]

    def _grids(self, pixels: np.ndarray, phrase: str) -> torch.Tensor:
        """(picture, size, size, 3) uint8 to (picture, height, width, channel) float32."""
        pipeline = self._pipeline
        # Left channels-last, in which convolutions are faster.
        planes = torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2) / 127.5 - 1
        # The published code encodes a copy for each draw. Every copy has the same posterior, so one pass will do.
        posterior = pipeline.vae.encode(planes.to(self._dtype)).latent_dist
        shape = (2, self._draws, *posterior.mean.shape[1:])
        random = [torch.randn(shape, generator=torch.Generator().manual_seed(picture_seed(each))) for each in pixels]
        spread, noise = torch.stack(random, 1).to(self._device)
        latents = (posterior.mean[:, None] + posterior.std[:, None] * spread) * pipeline.vae.config.scaling_factor
        timestep = torch.tensor(self._timestep, device=self._device)
        noisy = pipeline.scheduler.add_noise(latents.flatten(0, 1), noise.flatten(0, 1), timestep).to(self._dtype)
        try:
            pipeline.unet(noisy, timestep, self._text(phrase).expand(len(noisy), -1, -1))
        except _Reached as reached:
            features = reached.args[0].float()
        if not features.isfinite().all():
            raise TideError("The diffusion model overflowed. Try --features dinov2, or --device cpu.")
        return features.unflatten(0, (len(pixels), self._draws)).mean(1).permute(0, 2, 3, 1).contiguous()

    def _text(self, phrase: str) -> torch.Tensor:
        if phrase not in self._last_text:
            text = PROMPT.replace("{classname}", phrase)
            self._last_text = {phrase: self._pipeline.encode_prompt(text, self._device, 1, False)[0]}
        return self._last_text[phrase]

    @cached_property
    def _pipeline(self) -> Any:
        pipeline = self.checkpoint.pipeline(self._device)
        from diffusers import DDIMScheduler

        pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config)
        pipeline.unet.up_blocks[self._block].register_forward_hook(_stop)
        del pipeline.unet.up_blocks[self._block + 1 :]
        pipeline.vae.decoder = None
        return pipeline
