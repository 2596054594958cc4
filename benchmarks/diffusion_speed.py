"""Run Stable Diffusion 2.1's full-size architecture, with random weights, through the exemplar and DIFT code.

usage: python -m benchmarks.diffusion_speed [--size PIXELS] [--rounds N] [--steps N]

DIFT is timed in turn with the published recipe, on the same weights, size and draws. The result is appended to
results/diffusion_speed.jsonl. It needs 6 GB of disk and 12 GB of memory.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from tests.annotate.generating.pipelines import full_size_pipeline, published_dift
from tide_annotate.diffusion.checkpoint import Checkpoint
from tide_annotate.diffusion.dift import Dift, picture_seed
from tide_annotate.diffusion.painter import Painter, cpu_seconds
from tide_annotate.diffusion.prompts import make_prompts
from tide_schema.images import sample
from tide_schema.images.pictures import load_picture

CPU = torch.device("cpu")
DRAWS = 8


class Reached(Exception):
    """The published UNet also stops at the block."""


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    result = call()
    return result, {"wall": round(time.perf_counter() - wall, 2), "cpu": round(time.process_time() - cpu, 2)}


def time_dift(folder, size, rounds):
    ours, plain = Dift(CPU, folder, size=size, draws=DRAWS), Checkpoint(folder, "").pipeline(CPU)

    def published(picture, size):
        generator = torch.Generator().manual_seed(picture_seed(np.array(picture.resize((size, size)))))
        spread, noise = torch.randn(2, DRAWS, 4, size // 8, size // 8, generator=generator)
        return published_dift(plain, picture, "car", size, spread, noise, stop=Reached)

    pictures = [sample.draw("shaded", "car", index)[0] for index in range(rounds + 1)]
    ours.describe(pictures[-1:], "car")
    published(pictures[-1], 64)
    times, gaps = {"ours": [], "published": []}, []
    for picture in pictures[:rounds]:
        expected, theirs = timed(lambda picture=picture: published(picture, size))
        (view,), mine = timed(lambda picture=picture: ours.describe([picture], "car"))
        times["published"].append(theirs)
        times["ours"].append(mine)
        gaps.append(((view.grid - expected).abs().max() / expected.abs().max()).item())
    total = {who: {clock: sum(t[clock] for t in each) for clock in ("wall", "cpu")} for who, each in times.items()}
    ratio = {clock: round(total["published"][clock] / total["ours"][clock], 2) for clock in ("wall", "cpu")}
    return {"size": size, "draws": DRAWS, "grid": list(view.grid.shape), "seconds": times, "ratio": ratio} | {
        "largest_relative_difference": max(gaps)
    }


def time_drawing(folder, steps):
    checkpoint = Checkpoint(folder, "")
    (prompt,) = make_prompts(checkpoint.tokenizer(), "dog", ["snout", "ears", "tail"])
    painter, estimate = Painter(checkpoint, CPU, steps), cpu_seconds(steps)
    painting, seconds = timed(lambda: painter.paint(prompt, seed=0))
    shapes = {"picture": load_picture(painting.picture).size, "masks": painting.masks.shape}
    return {"steps": steps, **shapes, "seconds": seconds, "estimated_seconds": round(estimate, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=768, help="DIFT's picture size")
    parser.add_argument("--rounds", type=int, default=3, help="pictures to time DIFT on; 0 leaves it out")
    parser.add_argument("--steps", type=int, default=2, help="denoising steps of one exemplar; 0 leaves it out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pipeline = full_size_pipeline()
        result = {"unet_parameters": pipeline.unet.num_parameters(), "threads": torch.get_num_threads()}
        pipeline.save_pretrained(folder)
        del pipeline
        if options.steps:
            result["drawing"] = time_drawing(folder, options.steps)
        if options.rounds:
            result["dift"] = time_dift(folder, options.size, options.rounds)
    print(line := json.dumps(result))
    with (Path(__file__).parent / "results" / "diffusion_speed.jsonl").open("a") as file:
        print(line, file=file)


if __name__ == "__main__":
    main()
