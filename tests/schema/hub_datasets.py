"""The benchmarks as the Hub holds them, with stand-in pictures."""

import io

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.sets import encoded
from tide_schema.images.benchmarks import BENCHMARKS

OFFICE_HOME_DOMAINS = ["Art", "Clipart", "Product", "Real World"]
_ODD = {"toothbrush": "ToothBrush", "tv": "TV"}
OFFICE_HOME_CLASSES = [_ODD.get(label, label.title()) for label in BENCHMARKS["officehome"].classes]


def stand_in(number, side=8):
    return encoded(Image.fromarray(np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)))


def parquet(rows, group=100, **features):
    """Rows of `image`, as a file name and its bytes, and then the columns of `features`."""
    schema = datasets.Features(image=datasets.Image(), **features).arrow_schema
    cells = [
        {"image": {"path": path, "bytes": data}, **dict(zip(features, rest, strict=True))} for path, data, *rest in rows
    ]
    pq.write_table(pa.Table.from_pylist(cells, schema), buffer := io.BytesIO(), row_group_size=group)
    return buffer.getvalue()


def seed_benchmark(hub, name, files):
    hub.seed(BENCHMARKS[name].repo, files, commit=BENCHMARKS[name].revision)
    hub.seed(BENCHMARKS[name].repo, {"README.md": b"A later commit, with no data."})


def seed_office_home(hub, paths):
    """`paths` are <domain>/<class>/<file name>."""
    parts = [path.split("/") for path in paths]
    names = sorted({label for _, label, _ in parts}, reverse=True)
    rows = [
        (name, stand_in(number), domain.replace("_", " "), names.index(label))
        for number, (domain, label, name) in enumerate(parts)
    ]
    features = {"domain": datasets.Value("string"), "label": datasets.ClassLabel(names=names)}
    half = len(rows) // 2
    shards = enumerate([rows[:half], rows[half:]])
    seed_benchmark(
        hub, "officehome", {f"data/train-0000{n}-of-00002.parquet": parquet(s, **features) for n, s in shards}
    )
