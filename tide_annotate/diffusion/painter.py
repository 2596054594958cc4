"""Draw one picture with Stable Diffusion, and read its maps."""

import io
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from tide_annotate.diffusion.attention import binarise, recording
from tide_annotate.diffusion.checkpoint import Checkpoint
from tide_annotate.diffusion.kept import Painting
from tide_annotate.diffusion.prompts import Prompt
from tide_schema.errors import TideError

GUIDANCE = 7.5
SCHEDULER = "DPMSolverMultistepScheduler"

# Of Stable Diffusion 2.1 base at 512 px: a step with guidance, and decoding the picture.
_STEP_FLOP, _DECODE_FLOP = 1.61e12, 2.51e12
_SHARE_OF_PEAK = 0.7
"""How near those come to the speed of a bare convolution."""


class Painter:
    """A loaded pipeline that draws square pictures at its own size."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, steps: int) -> None:
        self._pipeline, self._steps = checkpoint.pipeline(device), steps
        import diffusers

        self._pipeline.scheduler = getattr(diffusers, SCHEDULER).from_config(self._pipeline.scheduler.config)

    def paint(self, prompt: Prompt, seed: int, advance: Callable[[int], None] = lambda steps: None) -> Painting:
        """The picture for a seed, whose noise is the same on every device. `advance` is told of each step."""

        def step_done(pipeline: Any, step: int, timestep: Any, tensors: dict[str, Any]) -> dict[str, Any]:
            advance(1)
            return tensors

        side = int(np.min(self._pipeline.unet.config.sample_size))
        with recording(self._pipeline.unet, prompt) as attention:
            pixels = self._pipeline(
                prompt.text,
                height=side * self._pipeline.vae_scale_factor,
                width=side * self._pipeline.vae_scale_factor,
                num_inference_steps=self._steps,
                guidance_scale=GUIDANCE,
                generator=torch.Generator().manual_seed(seed),
                output_type="np",
                callback_on_step_end=step_done,
            ).images
        maps = attention.maps(side)
        if not (np.isfinite(pixels).all() and maps.isfinite().all()):
            raise TideError("The diffusion model overflowed. Try another --diffusion-model, or --device cpu.")
        buffer = io.BytesIO()
        self._pipeline.numpy_to_pil(pixels)[0].save(buffer, "PNG")
        return Painting(buffer.getvalue(), binarise(maps))


def cpu_seconds(steps: int) -> float:
    """About how long this CPU takes for one picture of Stable Diffusion 2.1 base, judged from a short trial."""
    return (steps * _STEP_FLOP + _DECODE_FLOP) / (_SHARE_OF_PEAK * _convolution_speed())


@cache
def _convolution_speed() -> float:
    planes, kernel, times = torch.ones(2, 320, 64, 64), torch.ones(320, 320, 3, 3), []
    for _ in range(3):
        started = time.perf_counter()
        torch.nn.functional.conv2d(planes, kernel, padding=1)
        times.append(time.perf_counter() - started)
    return 2 * planes.numel() * kernel[0].numel() / min(times)
