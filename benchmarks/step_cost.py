"""What the concept losses add to a training step, and what loading its batch takes.

    python benchmarks/step_cost.py SET --source photo [--data DIR] [--rounds 5]

Steps of `erm-aug` and `paper` alternate in one process, so both meet the same conditions. Prints a line of JSON.
"""

import os

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As `tide-train` does.

import json
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import typer

from tide_schema import open_set
from tide_train import recipe
from tide_train.data.batches import BatchLoader
from tide_train.data.source import read_source
from tide_train.model.network import Network
from tide_train.training.trainer import Trainer, new_accelerator
from tide_vision import choose_device, load_backbone, training_precision


def main(annotations: str, source: str = "photo", data: Path | None = None, rounds: int = 5) -> None:
    device, opened, sides = choose_device(None), open_set(annotations), {}
    images = read_source(opened, [source], data, recipe("paper"))
    with tempfile.TemporaryDirectory() as empty:
        for name in ("erm-aug", "paper"):
            settings = recipe(name)
            backbone = load_backbone(settings.backbone, settings.image_size, pretrained=True)
            concepts = images.concepts if settings.uses_concepts else [[] for _ in images.classes]
            network = Network(backbone, concepts, settings).to(device).train()
            batches = BatchLoader(images.train, network, None, settings, seed=0)
            sides[name] = Trainer(network, settings, new_accelerator(device), Path(empty, "checkpoint")), batches

    loading, whole = ({name: [] for name in sides} for _ in range(2))
    for step in range(1 + rounds):
        for name in sorted(sides, reverse=step % 2 == 1):
            trainer, batches = sides[name]
            start = time.perf_counter()
            batch = batches[step]
            loaded = time.perf_counter()
            trainer.step(batch)
            if step:  # The first warms up.
                loading[name].append(loaded - start)
                whole[name].append(time.perf_counter() - start)
    seconds = {name: median(times) for name, times in whole.items()}
    result = {
        "dataset": opened.manifest.dataset.name,
        "source": source,
        "device": device.type,
        "precision": training_precision(device),
        "threads": torch.get_num_threads(),
        "rounds": rounds,
        "step_seconds": {name: round(value, 3) for name, value in seconds.items()},
        "paper_over_erm_aug": round(seconds["paper"] / seconds["erm-aug"], 3),
        "loading_share": round(median(loading["paper"]) / seconds["paper"], 3),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    typer.run(main)
