"""The concept lists and marks that ship with the package, in a folder for each built-in dataset."""

from pathlib import Path

from tide_schema.format import DatasetInfo, Stage
from tide_schema.images import sample

# Raise a dataset's version whenever its list or marks change.
_VERSIONS = {"pacs": "1", "vlcs": "1", "officehome": "1", "domainnet": "1"}


def bundled_stage(dataset: DatasetInfo) -> Stage | None:
    """How a set records a dataset's bundled material; None if it has none."""
    if dataset.kind != "builtin":
        return None
    if dataset.name == "sample":
        return Stage(name="bundled", made_by="drawn by code", revision=sample.REVISION)
    return Stage(name="bundled", made_by="model-labelled", revision=_VERSIONS[dataset.name])


def bundled_file(dataset: DatasetInfo, name: str) -> Path:
    """Where a built-in dataset's `concepts.yaml` or `marks.json` is, if it has one."""
    return Path(__file__).parent / dataset.name / name
