"""`predict`'s throughput against the bare backbone's, as transformers runs it in float32 on tensors already in memory.

    python benchmarks/predict_speed.py RUN FOLDER [--images 160] [--rounds 3] [--cpu-time]

RUN must have a pretrained DINOv2 backbone. `predict` also reads, decodes, verifies and corrects. Prints a line of JSON.
On a busy machine, set OMP_NUM_THREADS=1 and add --cpu-time, which counts only the seconds that this process ran.
"""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As `tide-train` does.

import json
import time
from pathlib import Path
from statistics import median

import torch
import typer
from transformers import AutoModel

from tide_schema.images import walk
from tide_train import from_pretrained, predict


@torch.no_grad()
def main(run: Path, folder: Path, images: int = 160, rounds: int = 3, cpu_time: bool = False) -> None:
    model = from_pretrained(run, device="cpu")
    found = sorted(path for paths in walk(folder).values() for path in paths)
    files = found[:: max(1, len(found) // images)][:images]
    size, backbone = model.info.recipe.image_size, model.info.backbone
    bare = AutoModel.from_pretrained(backbone.repo, revision=backbone.revision, dtype=torch.float32).eval()
    batches = torch.randn(len(files), 3, size, size).split(8)
    sides = {"bare": lambda: [len(bare(batch)) for batch in batches], "predict": lambda: predict(model, files)}
    predict(model, files[:2]), bare(batches[0])  # Both warm up.
    clock = time.process_time if cpu_time else time.perf_counter
    seconds, outputs = {name: [] for name in sides}, {}
    for _ in range(rounds):
        for name, work in sides.items():
            start = clock()
            outputs[name] = work()
            seconds[name].append(clock() - start)
    speeds = {name: len(files) / median(times) for name, times in seconds.items()}
    result = {
        "backbone": backbone.architecture,
        "precision": model.encoder(cached=False).run.precision,
        "clock": "cpu" if cpu_time else "wall",
        "threads": torch.get_num_threads(),
        "images": len(files),
        "folder": folder.name,
        "flagged": round(sum(each.flagged for each in outputs["predict"]) / len(files), 3),
        "images_per_second": {name: round(speed, 1) for name, speed in speeds.items()},
        "predict_over_bare": round(speeds["predict"] / speeds["bare"], 3),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    typer.run(main)
