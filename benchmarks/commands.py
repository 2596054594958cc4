"""Time the commands that read a set, from the command line and from Python.

usage: python benchmarks/commands.py annotate|train SET [SET ...]

The command's time includes starting Python and the imports. The function's is that of a call with all imports done.
The training commands are run once before they are timed, so their features are cached.
"""

import importlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from tide_schema import SetWriter, open_set
from tide_schema.images.join import find_images


def shifted(annotations, folder):
    """A copy of a set with every map moved, for `diff`."""
    found = open_set(annotations)
    manifest = found.manifest
    with SetWriter(folder, dataset=manifest.dataset, classes=found.classes, provenance=manifest.provenance) as writer:
        for domain in found.domains:
            for annotation in found.domain(domain):
                writer.add(replace(annotation, masks=np.roll(annotation.masks, 3, axis=1)))
    return folder


def annotating(annotations, scratch):
    """Each command's arguments and options."""
    return {
        "validate": ([annotations], {}),
        "show": ([annotations], {"out": scratch / "review"}),
        "suggest": ([annotations], {"out": scratch / "marks"}),
        "diff": ([annotations, shifted(annotations, scratch / "shifted")], {}),
        "export": ([annotations], {"out": scratch / "coco.json"}),
        "push": ([annotations, "USER/REPO"], {"version": "1.0.0", "dry_run": True}),
    }


def training(annotations, scratch):
    """The same for the default recipe, from the set's smallest domain. `predict` takes 32 images."""
    found, run, images = open_set(annotations), scratch / "run", scratch / "images"
    source = min(found.manifest.domains, key=lambda domain: domain.images).name
    images.mkdir()
    for number, file in enumerate(find_images(found, found.domain(source).images[:32])):
        (images / f"{number}{Path(file.key).suffix}").write_bytes(file.read())
    return {
        "fit": ([annotations], {"source": source, "out": run, "overwrite": True}),
        "sign": ([run], {}),
        "evaluate": ([run], {"limit": 100}),
        "predict": ([run, images], {}),
    }


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return round(time.perf_counter() - started, 2)


def command_seconds(package, *words):
    return seconds(subprocess.check_output, [sys.executable, "-m", package.__name__, *words])


if __name__ == "__main__":
    calls = {"annotate": annotating, "train": training}[sys.argv[1]]
    package = importlib.import_module(f"tide_{sys.argv[1]}")
    for annotations in sys.argv[2:]:
        images = sum(domain.images for domain in open_set(annotations).manifest.domains)
        result = {"images": images, "--help": command_seconds(package, "--help")}
        with tempfile.TemporaryDirectory() as scratch:
            for name, (arguments, options) in calls(annotations, Path(scratch)).items():
                if calls is training:
                    getattr(package, name)(*arguments, **options)
                flags = [
                    f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()
                ]
                result[name] = {
                    "command": command_seconds(package, name, *arguments, *flags),
                    "function": seconds(getattr(package, name), *arguments, **options),
                }
        print(line := json.dumps(result), flush=True)
        with (Path(__file__).parent / "results" / "commands.jsonl").open("a") as results:
            print(line, file=results)
