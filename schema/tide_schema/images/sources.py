"""Turn a `DATASET` argument into a listing of its images."""

import io
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tide_schema import sample
from tide_schema.errors import TideError
from tide_schema.format.metadata import DatasetInfo
from tide_schema.images.benchmarks import BENCHMARKS, find_benchmark, list_benchmark
from tide_schema.images.folders import list_folder
from tide_schema.images.hub_images import list_hub_dataset
from tide_schema.images.listing import ImageFile, Listing

_SAMPLE = DatasetInfo(name="sample", kind="builtin", terms="The images are drawn by TIDE's code, under Apache-2.0.")


def list_images(dataset: str | Path, data: str | Path | None = None, revision: str | None = None) -> Listing:
    """List a benchmark, `sample`, a Hub dataset (at `revision`) or a folder. `data` is a copy on disk.

    A built-in name wins over a folder of that name: write `./pacs`, or pass a `Path`, for the folder.
    """
    copy = _folder(data) if data is not None else None
    if benchmark := find_benchmark(dataset):
        return list_benchmark(benchmark, copy)
    if dataset == "sample":
        return replace(list_folder(copy), info=_SAMPLE) if copy else _list_sample()
    if copy or Path(dataset).is_dir():
        return list_folder(copy or Path(dataset))
    if isinstance(dataset, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", dataset):
        return list_hub_dataset(dataset, DatasetInfo(name=dataset, kind="hub", revision=revision))
    raise TideError(
        f"{str(dataset)!r} is not a folder, a Hub dataset id or a built-in dataset "
        f"({', '.join([*BENCHMARKS, 'sample'])})."
    )


def _folder(data: str | Path) -> Path:
    if not Path(data).is_dir():
        raise TideError(f"--data {data} is not a folder.")
    return Path(data)


def _list_sample() -> Listing:
    files = [
        ImageFile(sample.key(domain, label, index), domain, label, None, partial(_drawn, domain, label, index))
        for domain in sample.DOMAINS
        for label in sample.CONCEPTS
        for index in range(sample.IMAGES_PER_CLASS)
    ]
    return Listing(_SAMPLE, sorted(files, key=lambda file: file.key))


@cache
def _drawn(domain: str, label: str, index: int) -> bytes:
    buffer = io.BytesIO()
    sample.draw(domain, label, index)[0].save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
