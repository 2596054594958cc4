"""`benchmark`: train from every source, and lay the results out as the paper does."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from tide_schema import AnnotationSet, TideError, open_set
from tide_schema.format import file_sha256
from tide_schema.images import dataset_of
from tide_schema.runtime import as_list, log, write_file
from tide_train import recipes, runs
from tide_train.data.source import count_own_exemplars
from tide_train.evaluation.evaluate import check_part, evaluate
from tide_train.evaluation.tables import Record, Table, read_records
from tide_train.inference.classifier import check_correction
from tide_train.recipes import Recipe
from tide_train.training.fit import fit
from tide_vision import choose_device, describe_hardware

RESULTS = "results.jsonl"


def benchmark(
    annotations: str | Path | AnnotationSet,
    *,
    out: str | Path,
    recipe: str | Path | Recipe | Sequence[str | Path | Recipe] = "frozen",
    source: str | Sequence[str] = (),
    backbone: str | None = None,
    steps: int | None = None,
    image_size: int | None = None,
    seed: int | Sequence[int] = 0,
    data: str | Path | None = None,
    correction: str | Sequence[str] = "safe",
    part: str = "all",
    limit: int | None = None,
    report: bool = True,
    device: str | None = None,
    overwrite: bool = False,
) -> Table:
    """Fit each recipe and seed from each domain with maps, or each in `source`, and evaluate with each correction.

    Runs go to `<out>/<recipe>-<backbone>/<source>-<seed>`, and each result is added to `<out>/results.jsonl`.
    Finished work is not repeated. A run there of other settings is refused, or replaced with `overwrite`.
    """
    corrections, subset = dict.fromkeys(map(check_correction, as_list(correction))), check_part(part, limit)
    named = [recipe] if isinstance(recipe, str | Path | Recipe) else recipe
    chosen = dict.fromkeys(
        recipes.recipe(each, backbone=backbone, steps=steps, image_size=image_size) for each in named
    )
    if len({(each.name, each.backbone) for each in chosen}) < len(chosen):
        raise TideError("Two of the recipes have one name. Give each file its own `name`.")
    annotations, folder = open_set(annotations), Path(out)
    names = as_list(source) or annotations.domains
    domains = {entry.name: entry for entry in map(annotations.domain_entry, names)}
    if not domains or len(dataset_of(annotations, data).domains) < 2:
        raise TideError("A benchmark needs a domain with maps and another to test on. For one, use fit and evaluate.")

    known = {
        (old.recipe, old.signatures_sha256, old.evaluation.correction, old.evaluation.part, old.evaluation.limit): old
        for old in (read_records(folder / RESULTS) if (folder / RESULTS).exists() else [])
    }
    records, own = [], count_own_exemplars(annotations)
    for each, number, entry in product(chosen, [seed] if isinstance(seed, int) else seed, domains.values()):
        stored = each.as_stored()
        place = folder / f"{each.name}-{stored.backbone.replace('/', '--')}" / f"{Path(entry.folder).name}-{number}"
        if not _finished(place, (stored, number, [entry.name], annotations.manifest.content_id), overwrite):
            log.info(f"Training {each.name} from {entry.name}.")
            options = {"data": data, "device": device, "overwrite": overwrite}
            fit(annotations, out=place, source=entry.name, recipe=each, seed=number, **options)  # type: ignore[arg-type]
        run = runs.open_run(place)
        signed = file_sha256(place / runs.SIGNATURES)
        for method in corrections:
            if (record := known.get((stored, signed, method, subset, limit))) is None:
                result = evaluate(
                    run,
                    annotations=annotations,
                    data=data,
                    correction=method,
                    part=part,
                    limit=limit,
                    report=report,
                    device=device,
                )
                record = Record(
                    source=entry.name,
                    seed=number,
                    recipe=stored,
                    set=run.info.set,
                    borrowed=bool(run.info.borrowed),
                    own_exemplars=own,
                    drawings=run.info.drawings,
                    signatures_sha256=signed,
                    hardware=describe_hardware(choose_device(device)),
                    evaluation=result,
                )
                _add(folder / RESULTS, record)
            records.append(record.model_copy(update={"own_exemplars": own}))  # An old record may not have it.
    return Table(records)


def _finished(place: Path, wanted: tuple[Recipe, int, list[str], str], overwrite: bool) -> bool:
    if not (place / runs.INFO).exists():
        return False
    info = runs.open_run(place).info
    same = (info.recipe, info.seed, info.sources, info.set.content_id) == wanted
    if not same and not overwrite:
        raise TideError(f"{place} holds a run of another recipe or set. Choose another --out, or add --overwrite.")
    return same


def _add(path: Path, record: Record) -> None:
    lines = path.read_bytes().splitlines() if path.exists() else []
    write_file(path, b"\n".join([*lines, record.model_dump_json().encode(), b""]))
