"""`evaluate`: accuracy on held-out source images and on each target domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from tide_schema import AnnotationSet, TideError
from tide_schema.images import Finder, ImageFile, dataset_of
from tide_schema.names import lookup
from tide_schema.runtime import as_list, log, write_file
from tide_train import runs
from tide_train.data.origin import data_of, set_of, source_of
from tide_train.data.parts import choose_part
from tide_train.data.source import Example, count_own_exemplars, split_of
from tide_train.evaluation.measure import Measurements, measure
from tide_train.inference.classifier import Classifier, check_correction, from_pretrained
from tide_train.results import Evaluation, Part, describe_subset
from tide_train.runs import Run


def check_part(part: str, limit: int | None) -> Part:
    """The name, if it is a part's and the limit is sound."""
    if limit is not None and limit < 1:
        raise TideError("--limit must be at least 1.")
    for known in get_args(Part):
        if part == known:
            return known
    raise TideError(f"There is no part {part!r}. Choose all, design or report.")


def evaluate(
    run: str | Path | Run,
    *,
    annotations: str | Path | AnnotationSet | None = None,
    data: str | Path | None = None,
    domain: str | Sequence[str] = (),
    correction: str = "safe",
    part: str = "all",
    limit: int | None = None,
    out: str | Path | None = None,
    report: bool = True,
    device: str | None = None,
) -> Evaluation:
    """Measure a run on every domain of its dataset, or on those in `domain`. A target needs no maps.

    `part` (`all`, `design` or `report`) and `limit` choose a fixed subset of each target. `evaluation.json` and
    `report.html` go to `out`: by default the run's folder, or `<REPO>-evaluation` for a run on the Hub.
    """
    chosen, subset = check_correction(correction), check_part(part, limit)
    opened = runs.open_run(run)
    opened.history  # noqa: B018 (a damaged file is named before the long work)
    annotations, data = set_of(opened, annotations), data_of(opened, data)
    listing, sources = dataset_of(annotations, data), opened.info.sources
    # A dataset of one domain is named after its folder, which may have been renamed.
    renamed = len(annotations.domains) == 1 and listing.domains == [listing.info.name]
    files: dict[str, list[ImageFile]] = {name: [] for name in sources}
    for file in listing.files:
        files.setdefault(annotations.domains[0] if renamed else file.domain, []).append(file)
    names = _domain_names(domain, list(files))
    held_out = source_of(opened, annotations, data).held_out if set(names) & set(sources) else []

    model = from_pretrained(opened, device=device)
    encoder, finder, measured, notes = model.encoder(cached=True), Finder(listing.files), [], []
    for name in names:
        seen = Measurements(name, "source" if name in sources else "target")
        images = [file for file in files[name] if split_of(annotations, file) == "test"]
        if name in sources and not images:
            annotated = {each.file.key: each for each in held_out if each.file.domain == name}
            images = choose_part((each.file for each in annotated.values()), "all", limit)
        else:
            images = choose_part(images or files[name], "all" if name in sources else subset, limit)
            images = [_with_known_label(file, model) for file in images]
            annotated = _with_maps(annotations, name, images, finder, model)
        measure(model, encoder, seen, images, annotated, chosen)
        if seen.unreadable:
            notes.append(
                f"{name}: {len(seen.unreadable):,} unreadable images are left out, as {seen.unreadable[0]} is."
            )
        if seen.truth:
            measured.append(seen)
        else:
            notes.append(f"{name} has no {'held-out ' * (name in sources)}images to evaluate on.")

    if unknown := sorted({label for seen in measured for label in seen.truth} - set(model.classes)):
        notes.append(f"The source lacks these classes, so their images count as errors: {', '.join(unknown)}.")
    if absent := sorted(set(annotations.domains) - set(files)):
        notes.append(f"No images were found of {', '.join(absent)}.")
    if subset != "all" or limit:
        notes.append(f"Targets: {describe_subset(subset, limit)}.")
    # A run of format 1 did not record own pictures, but its set did.
    same_set = annotations.manifest.content_id == opened.info.set.content_id
    own = count_own_exemplars(annotations) if same_set else opened.info.own_exemplars
    notes += filter(None, [runs.caveat(list(opened.info.borrowed), own, opened.info.drawings)])
    results = [seen.result() for seen in measured]
    evaluation = Evaluation(correction=chosen, part=subset, limit=limit, whole=not domain, domains=results, notes=notes)

    folder = Path(out) if out is not None else opened.folder if opened.local else _beside(run)
    folder.mkdir(parents=True, exist_ok=True)
    write_file(folder / runs.EVALUATION, evaluation.model_dump_json(indent=2))
    (folder / runs.REPORT).unlink(missing_ok=True)
    if report:
        from tide_train.evaluation.report import render_report
        from tide_train.inference.examples import TrainingExamples

        write_file(
            folder / runs.REPORT, render_report(model, evaluation, measured, TrainingExamples(model, annotations, data))
        )
        log.info(f"Report: {folder / runs.REPORT}")
    return evaluation


def _beside(run: str | Path | Run) -> Path:
    return Path(f"{Path(run).name.partition('@')[0]}-evaluation" if isinstance(run, str) else "evaluation")


def _domain_names(domain: str | Sequence[str], known: list[str]) -> list[str]:
    names = []
    for name in as_list(domain):
        if (found := lookup(name, known)) is None:
            raise TideError(f"The dataset has no domain {name!r}. It has: {', '.join(known)}.")
        names.append(found)
    return [name for name in known if name in names or not names]


def _with_known_label(file: ImageFile, model: Classifier) -> ImageFile:
    label = lookup(file.label, model.classes) or file.label
    return ImageFile(file.key, file.domain, label, file.split, file.origin)


def _with_maps(
    annotations: AnnotationSet, name: str, images: list[ImageFile], finder: Finder, model: Classifier
) -> dict[str, Example]:
    """Those of the images that the set has maps for, by key."""
    if name not in annotations.domains or not any(model.concepts):
        return {}
    table, wanted, annotated = annotations.domain(name), {file.key: file for file in images}, {}
    labels = {label: number for number, label in enumerate(model.classes)}
    for row, record in enumerate(table.images):
        if record.label in labels and any(file.key in wanted for file in finder.named_like(record.key)):
            for file in finder.find(record)[:1]:
                if file.key in wanted:
                    annotated[file.key] = Example(wanted[file.key], labels[record.label], table, row)
    return annotated
