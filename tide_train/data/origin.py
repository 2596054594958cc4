"""Find again the set and the images that a run was trained on."""

from pathlib import Path

from tide_schema import AnnotationSet, TideError, open_set
from tide_schema.runtime import remembered_images
from tide_train.data.source import Source, read_source
from tide_train.runs import Run


def set_of(run: Run, annotations: str | Path | AnnotationSet | None) -> AnnotationSet:
    """The given set, or else the run's own."""
    known = run.locations.set
    found = annotations or run.info.set.ref or (Path(known) if known and Path(known).is_dir() else None)
    if not found:
        where = f"is no longer at {known}" if known else "was a folder on the machine that trained it"
        raise TideError(f"The run's annotation set {where}. Give it with --set.")
    return open_set(found)


def data_of(run: Run, data: str | Path | None) -> str | Path | None:
    """The given folder of images, or else the one that training was given, if it is still there."""
    known = run.locations.data
    return data or (known if known and Path(known).is_dir() else None)


def dataset_folders(run: Run) -> list[Path]:
    """Every folder on this machine that is known to hold the run's dataset."""
    given = [Path(data).resolve()] if (data := run.locations.data) else []
    return given + remembered_images(run.info.set.content_id)


def source_of(run: Run, annotations: AnnotationSet, data: str | Path | None) -> Source:
    """The run's training and held-out images. A set that would divide them otherwise is refused."""
    seed = 0 if run.info.format_1.same_images_for_every_seed else run.info.seed
    source = read_source(annotations, run.info.sources, data, run.info.recipe, seed)
    if source.split_id != run.info.split_id:
        raise TideError(
            f"{annotations.ref} does not hold the images of {', '.join(run.info.sources)} that the run was trained on. "
            f"Give the set whose content id starts with {run.info.set.content_id[:12]} with --set."
        )
    return source
