"""Show how time and memory grow with the number of images.

usage: python benchmarks/scale.py sets|matcher

`sets` writes, opens, reads and validates sets as large as all of DomainNet, of ellipses, three an image, in 345 classes
and 6 domains. `matcher` builds one class of the drawn sample at `fast`. Each step runs in a process of its own.
"""

import hashlib
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zarr

import tide_annotate
from tide_schema import SetWriter, open_set, validate
from tide_schema.format.metadata import ConceptList, DatasetInfo, Provenance, Stage
from tide_schema.format.records import MAP_SIZE, Annotation, ImageRecord
from tide_schema.images import sample

CLASSES, DOMAINS, CONCEPTS = 345, 6, ("a", "b", "c")


def write(folder, images):
    random = np.random.default_rng(0)
    y, x = np.ogrid[:MAP_SIZE, :MAP_SIZE]
    shapes = zip(*random.uniform(40, 180, (2, 499)), *random.uniform(10, 60, (2, 499)), strict=True)
    pool = np.stack([((y - top) / tall) ** 2 + ((x - left) / wide) ** 2 < 1 for top, left, tall, wide in shapes])
    source = Stage(name="file")
    classes = [ConceptList(name=f"c{n}", phrase="x", concepts=list(CONCEPTS), source=source) for n in range(CLASSES)]
    with SetWriter(folder, dataset=DatasetInfo(name="x"), classes=classes, provenance=Provenance(tool="x")) as writer:
        for n in range(images):
            domain, label, digest = (
                f"d{n * DOMAINS // images}",
                f"c{n % CLASSES}",
                hashlib.sha256(b"%d" % n).hexdigest(),
            )
            image = ImageRecord(f"{domain}/{label}/{n}.jpg", digest, digest, domain, label, "train", 300, 200)
            writer.add(Annotation(image, CONCEPTS, pool[random.integers(499, size=3)], random.random(3, np.float32)))
    return {"megabytes": round(sum(path.stat().st_size for path in folder.rglob("*")) / 1e6)}


def first_map(folder, images):
    found = open_set(folder)
    return {"classes": len(found.classes), "maps": len(found.domain("d0")[0].masks)}


def read(folder, images):
    """Every image once, in random order within each domain, as a trainer does."""
    started, count = time.perf_counter(), 0
    for name in open_set(folder).domains:
        domain = open_set(folder).domain(name)
        count += sum(len(domain[row].masks) for row in np.random.default_rng(0).permutation(len(domain)).tolist())
    ours = count / (time.perf_counter() - started)

    array = zarr.open_array(folder / "domains/d0/maps.zarr", mode="r")
    started = time.perf_counter()
    for row in np.random.default_rng(0).integers(images // DOMAINS, size=500).tolist():
        np.unpackbits(array[3 * row : 3 * row + 3], axis=-1)
    return {"maps_a_second": round(ours), "zarr_maps_a_second": round(1500 / (time.perf_counter() - started))}


def check(folder, images):
    return {"maps": validate(folder).maps}


def draw(folder, images):
    for n in range(images):
        (path := folder / "images" / sample.key("shaded", "car", n)).parent.mkdir(parents=True, exist_ok=True)
        sample.draw("shaded", "car", n)[0].save(path, compress_level=1)
    return {}


def build(folder, images):
    return {"maps": tide_annotate.build("sample", data=folder / "images", out=folder / "set", quality="fast").maps}


def measured(step, folder, images):
    started, cpu = time.perf_counter(), time.process_time()
    found = step(folder, images)
    seconds = {"seconds": round(time.perf_counter() - started, 2), "cpu_seconds": round(time.process_time() - cpu, 2)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"step": step.__name__, "images": images, **seconds, "peak_mb": peak, **found}


if __name__ == "__main__":
    sizes, steps = {
        "sets": ((60_000, 600_000), (write, first_map, read, check)),
        "matcher": ((100, 1000), (draw, build)),
    }[sys.argv[1]]
    for images in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for step in steps:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    line = json.dumps(pool.submit(measured, step, Path(folder), images).result())
                print(line, flush=True)
                with (Path(__file__).parent / "results" / "scale.jsonl").open("a") as results:
                    print(line, file=results)
