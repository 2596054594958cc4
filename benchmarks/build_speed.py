"""Time `build`, from files to a written set, against the forward passes that a user would write.

    python benchmarks/build_speed.py IMAGES MARKS [--quality fast] [--quality best] [--baseline-images 32] [--device D]

The baseline is transformers' DINOv2-S in float32 at 448 px, on pictures already decoded, at the better of two batch
sizes. It is timed before and after each build, and the faster time counts. A build runs in a new process with an
empty cache, and its time includes starting Python, the imports and loading the weights. Results are printed, and
appended to results/build_speed.jsonl.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from transformers import AutoModel

from tide_schema.images.pictures import load_picture
from tide_schema.images.sources import list_images
from tide_vision import DEFAULT_BACKBONE, describe_backbone

_BUILD = """
import sys, tide_annotate
images, out, marks, quality, device = sys.argv[1:]
print(tide_annotate.build(images, out=out, marks=[marks], quality=quality, device=device).computed)
"""


@torch.inference_mode()
def baseline_rate(model: torch.nn.Module, pixels: torch.Tensor) -> float:
    """Images a second."""
    rates = []
    for size in (1, 16):
        model(pixels[:1]).last_hidden_state.sum().item()
        start = time.perf_counter()
        for batch in pixels.split(size):
            model(batch).last_hidden_state.sum().item()  # Waits for a GPU.
        rates.append(len(pixels) / (time.perf_counter() - start))
    return max(rates)


def timed_build(images: Path, marks: Path, quality: str, device: str) -> tuple[int, float]:
    """The number of images annotated, and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _BUILD, str(images), f"{folder}/set", str(marks), quality, device]
        start = time.perf_counter()
        count = subprocess.check_output(command, env=os.environ | {"TIDE_CACHE": f"{folder}/cache"})
        return int(count), time.perf_counter() - start


def main(
    images: Path,
    marks: Path,
    quality: Annotated[list[str] | None, typer.Option()] = None,
    baseline_images: int = 32,
    device: str = "cpu",
) -> None:
    pinned = describe_backbone(DEFAULT_BACKBONE)
    model = AutoModel.from_pretrained(pinned.repo, revision=pinned.revision, dtype=torch.float32).to(device).eval()
    files = list_images(str(images)).files[:baseline_images]
    pictures = np.stack([load_picture(file.read()).resize((448, 448)) for file in files])
    pixels = ((torch.from_numpy(pictures) / 255 - 0.45) / 0.225).permute(0, 3, 1, 2).contiguous().to(device)
    before = baseline_rate(model, pixels)
    for name in quality or ("fast", "best"):
        count, seconds = timed_build(images, marks, name, device)
        after = baseline_rate(model, pixels)
        baseline, before = max(before, after), after
        result = {
            "quality": name,
            "images": count,
            "seconds": round(seconds, 1),
            "images_per_second": round(count / seconds, 2),
            "baseline_images_per_second": round(baseline, 2),
            "ratio": round(count / seconds / baseline, 2),
            "device": device,
            "machine": platform.machine(),
            "threads": torch.get_num_threads(),
        }
        print(line := json.dumps(result), flush=True)
        with (Path(__file__).parent / "results" / "build_speed.jsonl").open("a") as results:
            print(line, file=results)


if __name__ == "__main__":
    typer.run(main)
