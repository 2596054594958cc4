"""`build`: annotate a dataset."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tide_annotate.building.groups import Task
from tide_annotate.building.plan import Plan, make_plan
from tide_annotate.building.request import Request
from tide_annotate.building.saved import EarlierMaps, SavedBatches, clear_work, generator_folder, preview_folder
from tide_annotate.building.summary import Built, summarise
from tide_annotate.building.survey import chosen_domains
from tide_annotate.building.workers import Workers, join_workers
from tide_annotate.marks.sources import remember_sources
from tide_cards import dataset_card
from tide_schema.errors import TideError
from tide_schema.format import SetWriter, claim, layout, open_set
from tide_schema.images import Listing, list_images
from tide_schema.runtime import as_list, remember_images


def build(
    dataset: str | Path = "sample",
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    domain: str | Sequence[str] = (),
    limit: int | None = None,
    concepts: str | Path | None = None,
    marks: str | Path | Sequence[str | Path] = (),
    share_marks: bool = False,
    exemplars_from: str | Path | None = None,
    generator: str | None = None,
    features: str | None = None,
    backbone: str | None = None,
    quality: str = "best",
    language_model: str | None = None,
    diffusion_model: str | Path | None = None,
    candidates: int | None = None,
    steps: int | None = None,
    exemplars_only: bool = False,
    redraw: str | Sequence[str] = (),
    overwrite: bool = False,
    device: str | None = None,
) -> Built:
    """Annotate `dataset` and write the set to `out`, reusing whatever an earlier or a stopped build left there.

    dataset: a built-in name, a Hub dataset id, or a folder of images. `data` is a copy of it on disk.
    domain, limit: annotate only these domains, and only this many images of each class in each.
    concepts: a YAML file of each class's concepts.
    marks: COCO or LabelMe files, SVG drawings, or folders of them.
    share_marks: make all classes one family, with the same parts, so that a mark on one serves them all.
    exemplars_from: a set whose concepts and exemplars are reused.
    generator: what draws exemplars: `svg`, or `diffusion`, which `paper` and every diffusion option choose too.
        Naming one sets a dataset's bundled marks aside.
    features: `dinov2` or `dift`. quality: `fast`, `best` or `paper`.
    backbone: the ViT that gives the features, by its name in timm or transformers. By default DINOv2-S.
    language_model: the model to ask, at `OPENAI_BASE_URL` or OpenAI, for what the library lacks.
    diffusion_model: a Stable Diffusion 1 or 2 checkpoint, by Hub id or folder, for drawing and for DIFT.
    candidates, steps: how many exemplars it draws for each class (4, or 1 for `paper`), and in how many steps (25).
    exemplars_only: stop before the transfer, with a set that has no maps. Maps already in `out` are left alone.
    redraw: classes that Stable Diffusion draws again, with new seeds.
    overwrite: replace the set in `out` even if it has images that this build leaves out.
    device: a torch device; by default CUDA, MPS or the CPU, whichever is there.
    """
    started = time.monotonic()
    listing = list_images(dataset, data)
    domains = chosen_domains(listing, as_list(domain))
    request = Request(
        listing=listing,
        out=Path(out) if out else _default_folder(listing, domains, limit),
        domains=domains,
        limit=limit,
        concepts=Path(concepts) if concepts else None,
        marks=[*map(Path, as_list(marks))],
        share_marks=share_marks,
        exemplars_from=exemplars_from,
        generator=generator,
        features=features,
        backbone=backbone,
        quality=quality,
        language_model=language_model,
        diffusion_model=diffusion_model,
        candidates=candidates,
        steps=steps,
        exemplars_only=exemplars_only,
        redraw=as_list(redraw),
        overwrite=overwrite,
        device=device,
    )
    with join_workers() as workers:
        if workers.rank > 0:
            _annotate(request, workers.from_first(), workers)
            return workers.from_first()
        with claim(request.out):
            plan = make_plan(request, workers)
            earlier = EarlierMaps(request.out, plan.groups)
            tasks = _remaining(request, plan, earlier)
            _annotate(request, workers.from_first(tasks), workers)
            folder = _write(request, plan, earlier)
            computed = sum(len(rows) for _, rows in tasks)
            built = summarise(folder, request, plan, computed, time.monotonic() - started)
        workers.from_first(built)
    if plan.failure and not exemplars_only:
        raise TideError(f"Stopped after the exemplars.\n{built}")
    return built


def _default_folder(listing: Listing, domains: list[str], limit: int | None) -> Path:
    """Named for the part that is built, so that a trial lies beside the whole set."""
    part = [*(domains if domains != listing.domains else []), *([f"limit{limit}"] if limit else [])]
    return Path("-".join([listing.info.name.rpartition("/")[2], *part, "tide"]))


def _remaining(request: Request, plan: Plan, earlier: EarlierMaps) -> list[Task]:
    """The batches that are neither in the set being replaced nor saved by a stopped build."""
    pending = [group for group in plan.groups if group.concepts and group not in earlier]
    return [(group, rows) for group in pending for rows in SavedBatches(request.out).missing(group, plan.save_every)]


def _annotate(request: Request, tasks: list[Task], workers: Workers) -> None:
    if tasks:
        from tide_annotate.building.annotate import Annotator

        Annotator(*request.transfer(workers), SavedBatches(request.out)).run(workers.share(tasks))
    workers.wait()


def _write(request: Request, plan: Plan, earlier: EarlierMaps) -> Path:
    """Write the set and give its folder: `out`, unless a set with no maps would replace one that has some."""
    listing, batches, folder = request.listing, SavedBatches(request.out), request.out
    if not plan.groups and (folder / layout.MANIFEST).exists() and open_set(folder).domains:
        folder = preview_folder(folder)
    with SetWriter(
        folder,
        dataset=listing.info,
        classes=plan.classes,
        provenance=plan.provenance,
        exemplars=[replace(e, picture=None) if e.source == "dataset" else e for e in plan.exemplars],
        skipped=plan.survey.skipped,
        card=dataset_card,
    ) as writer:
        for group in sorted(plan.groups, key=lambda group: group.domain):
            for annotation in (earlier if group in earlier else batches).annotations(group):
                writer.add(annotation)
            writer.inputs.setdefault(group.domain, {}).update(dict.fromkeys(group.labels, group.digest))
            if group.borrowed:
                writer.borrowed.setdefault(group.domain, {}).update(dict.fromkeys(group.labels, group.borrowed))
    written = open_set(folder)
    remember_sources(written, request.marks, request.concepts, request.exemplars_from)
    if listing.folder:
        remember_images(written.manifest.content_id, listing.folder)
    if plan.groups:
        clear_work(request.out)
    else:
        shutil.rmtree(generator_folder(request.out), ignore_errors=True)
    return folder
