"""`fit`: select concepts, train, and sign."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate import Accelerator

from tide_schema import AnnotationSet, TideError, open_set
from tide_schema.errors import listed
from tide_schema.format import json_id
from tide_schema.runtime import as_list, log
from tide_train import recipes, runs
from tide_train.data.batches import BatchLoader, fixed_views
from tide_train.data.encoder import Encoder
from tide_train.data.source import Source, count_own_exemplars, read_source
from tide_train.model.files import serialise
from tide_train.model.network import Network
from tide_train.recipes import Recipe
from tide_train.runs import ClassInfo, ConceptInfo, Locations, Run, RunInfo, SetInfo
from tide_train.training import workspace
from tide_train.training.selection import (
    centre_class_head,
    overlap_sums,
    select_concepts,
    selection_steps,
    visible_concepts,
)
from tide_train.training.sign import make_decider
from tide_train.training.trainer import Trainer, new_accelerator
from tide_vision import Backbone, choose_device, load_backbone


def fit(
    annotations: str | Path | AnnotationSet,
    *,
    out: str | Path,
    source: str | Sequence[str] = (),
    recipe: str | Path | Recipe = "frozen",
    backbone: str | None = None,
    steps: int | None = None,
    image_size: int | None = None,
    seed: int = 0,
    data: str | Path | None = None,
    device: str | None = None,
    tracker: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Train on the `source` domains of a set, by default its first, and write the run to the folder `out`.

    Call it again with the same arguments to resume. `tracker` names one of Accelerate's, such as `tensorboard`.
    """
    chosen, folder = recipes.recipe(recipe, backbone=backbone, steps=steps, image_size=image_size), Path(out)
    if steps is not None and not chosen.trains:
        log.info(f"The recipe {chosen.name} is fitted in one pass, so --steps changes nothing.")
    if not 0 <= seed < 2**32:
        raise TideError(f"--seed must be from 0 to {2**32 - 1}.")
    workspace.check_free(folder, overwrite)
    annotations = open_set(annotations)
    images = read_source(annotations, _source_names(annotations, source), data, chosen, seed)
    if len(images.classes) < 2:
        raise TideError(
            f"{', '.join(images.domains)} has training images of one class, {images.classes[0]!r}, and a classifier "
            "needs at least two. Give each class its own folder and build the set again, or choose another --source."
        )
    if chosen.drawings and not chosen.frozen and not images.drawings:
        raise TideError(
            f"The recipe {chosen.name} trains on the set's drawings, and needs some of every class. "
            "Build it with `--generator svg`, or use the recipe paper."
        )
    place = choose_device(device)
    accelerator = new_accelerator(place, tracker, folder / "logs")
    if accelerator.num_processes > 1:
        place = accelerator.device
        if chosen.schedule.batch_size % accelerator.num_processes:
            raise TideError(f"The recipe's batch_size must divide by the {accelerator.num_processes} processes.")
    job = _Job(images, chosen, _lengthened(chosen, len(images.train)), seed, accelerator, place, folder / runs.WORK)
    plan = json_id([annotations.manifest.content_id, images.domains, chosen.model_dump(mode="json"), seed])

    main = accelerator.is_main_process
    with torch.random.fork_rng(devices=[]):
        first = job.backbone()
        if main and images.missing_classes:
            log.warning(f"The source lacks these classes, so they are never predicted:{listed(images.missing_classes)}")
        with workspace.claim(folder, plan, overwrite) if main else nullcontext():
            accelerator.wait_for_everyone()
            accelerator.init_trackers("tide", {"recipe": chosen.name, "backbone": chosen.backbone, "seed": seed})
            frozen = job.cache_features(first) if chosen.frozen else None
            concepts = job.select(first, frozen)
            kept = [[concept.name for concept in each if concept.kept] for each in concepts]
            trained = job.train(first if frozen else job.backbone(), frozen, kept, job.recipe, "Training")
            if main:
                _write(
                    folder, annotations, data, job, concepts, trained, frozen or job.encoder(trained.network.backbone)
                )
    for each in accelerator.trackers:
        each.finish()
    accelerator.wait_for_everyone()
    return runs.open_run(folder)


class _Trained(NamedTuple):
    network: Network
    history: list[dict[str, float]]


@dataclass(frozen=True)
class _Job:
    """What the stages of one run share. `recipe` is the one that was `asked` for, with its epochs as steps."""

    source: Source
    asked: Recipe
    recipe: Recipe
    seed: int
    accelerator: Accelerator
    device: torch.device
    work: Path

    def backbone(self) -> Backbone:
        torch.manual_seed(self.seed)
        return load_backbone(self.recipe.backbone, self.recipe.image_size, self.recipe.pretrained).to(self.device)

    def encoder(self, backbone: Backbone) -> Encoder:
        return Encoder(backbone.eval(), self.recipe.image_size, cached=self.recipe.frozen)

    @property
    def share(self) -> slice:
        """This process's part of a list."""
        return slice(self.accelerator.process_index, None, self.accelerator.num_processes)

    def cache_features(self, backbone: Backbone) -> Encoder:
        """The encoder of a frozen backbone, with its cache filled in one pass, whose progress is the time left."""
        encoder, views = self.encoder(backbone), fixed_views(self.source.pictures, self.recipe.views)
        needed = 2 * len(views) * (backbone.side**2 + 1) * backbone.channels
        if encoder.cache and needed > encoder.cache.bound:
            log.warning(
                f"The features take {needed / 1e9:.1f} GB, more than the cache holds, so training will be slow. "
                "Raise TIDE_FEATURE_CACHE_GB, or lower the recipe's images_per_class."
            )
        else:
            for _ in encoder.stream(views[self.share], "Reading images"):
                pass
        self.accelerator.wait_for_everyone()
        return encoder

    def train(
        self, backbone: Backbone, frozen: Encoder | None, concepts: list[list[str]], recipe: Recipe, stage: str
    ) -> _Trained:
        accelerator = self.accelerator
        torch.manual_seed(self.seed)
        network = Network(backbone, concepts, recipe, self.source.families, recipe.heads).to(self.device)
        if recipe.linear_probe:
            from tide_train.training.probe import fit_probe

            fit_probe(network, frozen or self.encoder(backbone), self.source.train)
        if not recipe.trains:
            return _Trained(network.eval(), [])
        place = accelerator.process_index, accelerator.num_processes
        trainer = Trainer(network, recipe, accelerator, self.work / f"{stage.lower()}.safetensors")
        trainer.run(BatchLoader(self.source.pictures, network, frozen, recipe, self.seed, *place), self.seed, stage)
        return _Trained(network, trainer.history)

    def select(self, backbone: Backbone, frozen: Encoder | None) -> list[list[ConceptInfo]]:
        """Train a plain classifier, and keep the concepts that it looks at."""
        recipe, concepts = self.recipe, self.source.concepts
        none: list[list] = [[] for _ in concepts]
        if not (recipe.uses_concepts and any(concepts)):
            return none
        if not recipe.trains:
            return visible_concepts(self.source)
        plain = recipes.recipe(recipe, steps=selection_steps(recipe, len(concepts))).edited(
            views=(), losses={"label": 1, "concept": 0, "saliency": 0, "contrast": 0}
        )
        classifier = self.train(backbone, frozen, none, plain, "Selecting").network
        centre_class_head(classifier)
        sums = overlap_sums(classifier, frozen or self.encoder(backbone), self.source.train[self.share], concepts)
        return select_concepts(self.accelerator.reduce(sums, "sum"), concepts, recipe.selection.threshold)


def _lengthened(recipe: Recipe, images: int) -> Recipe:
    schedule = recipe.schedule
    return recipes.recipe(recipe, steps=max(schedule.steps, math.ceil(schedule.epochs * images / schedule.batch_size)))


def _source_names(annotations: AnnotationSet, source: str | Sequence[str]) -> list[str]:
    if source:
        return sorted({annotations.domain_entry(name).name for name in as_list(source)})
    if not annotations.domains:
        raise TideError("The set has no maps yet. Build it on a dataset's images first.")
    first, *others = sorted(annotations.domains)
    if others:
        log.info(f"Training on {first}, the set's first domain, to keep {', '.join(others)} as targets (see --source).")
    return [first]


def _write(
    folder: Path,
    annotations: AnnotationSet,
    data: str | Path | None,
    job: _Job,
    concepts: list[list[ConceptInfo]],
    trained: _Trained,
    encoder: Encoder,
) -> None:
    manifest, source, network = annotations.manifest, job.source, trained.network
    weights, counts = serialise(network), Counter(example.label for example in source.train)
    info = RunInfo(
        format=runs.FORMAT_NAME,
        format_version=runs.FORMAT_VERSION,
        tool=f"tide-train {version('tide-dg')}",
        seed=job.seed,
        recipe=job.asked.as_stored(),
        backbone=network.backbone.info,
        set=SetInfo(
            content_id=manifest.content_id,
            version=manifest.version,
            ref=None if annotations.folder else annotations.ref,
            commit=annotations.commit,
            license=manifest.license,
            dataset=manifest.dataset,
            provenance=manifest.provenance,
        ),
        sources=source.domains,
        borrowed={name: taken for name in source.domains if (taken := annotations.domain_entry(name).borrowed)},
        own_exemplars=count_own_exemplars(annotations),
        drawings=len({drawing.exemplar for drawing in source.drawings}),
        classes=[
            ClassInfo(name=name, images=counts[n], concepts=concepts[n], family=source.families[n])
            for n, name in enumerate(source.classes)
        ],
        missing_classes=source.missing_classes,
        held_out=len(source.held_out),
        split_id=source.split_id,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    locations = Locations(
        set=str(annotations.folder) if annotations.folder else None, data=str(Path(data).absolute()) if data else None
    )
    files: dict[str, bytes | str] = {
        runs.INFO: info.as_file(),
        runs.WEIGHTS: weights,
        runs.SIGNATURES: serialise(make_decider(network, encoder, source, info), info.weights_sha256),
        runs.HISTORY: json.dumps(trained.history),
        runs.LOCATIONS: json.dumps(locations.model_dump()),
    }
    workspace.finish(folder, files)
