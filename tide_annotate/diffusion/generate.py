"""Generated exemplars: draw several for each class, and keep the maps on which they agree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tide_annotate.diffusion.attention import READOUT
from tide_annotate.diffusion.checkpoint import SD21_BASE, Checkpoint
from tide_annotate.diffusion.kept import Paintings
from tide_annotate.diffusion.painter import GUIDANCE, SCHEDULER, Painter, cpu_seconds
from tide_annotate.diffusion.prompts import TEMPLATE, Prompt, make_prompts
from tide_annotate.exemplars import Generated
from tide_annotate.transfer import presets
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Features, Support
from tide_schema.errors import TideError
from tide_schema.format import AnnotationSet, ConceptList, Exemplar, Mark, Stage, json_id
from tide_schema.images import identify, load_picture
from tide_schema.names import lookup, nearest
from tide_schema.runtime import log, progress

SOURCE = "stable-diffusion"
CANDIDATES = 4
STEPS = 25

_MADE_BY = "cross-attention"
_SEEDS_PER_DRAW = 1000


class _Class(NamedTuple):
    exemplars: list[Exemplar]
    agreement: dict[str, float]


class _Candidate(NamedTuple):
    prompt: Prompt
    seed: int
    name: str


class DiffusionGenerator:
    """Exemplars for `lists`, drawn only where the `replaced` sets have none.

    Making it finds any fault that needs no drawing. Finished pictures are saved in the folder `work`.

    `spared` names, by class, the concepts that need no map. The prompt names them all the same, so that marking one
    concept changes no picture and no other map. `alternatives` says what a user can do instead of drawing.
    """

    def __init__(
        self,
        lists: Sequence[ConceptList],
        spared: Mapping[str, Collection[str]],
        replaced: Sequence[AnnotationSet],
        work: Path,
        *,
        model: str | Path | None,
        candidates: int | None,
        steps: int | None,
        redraw: Collection[str],
        device: torch.device,
        alternatives: str,
    ) -> None:
        steps = steps or STEPS
        self._lists = {entry.name: entry for entry in lists}
        self._spared = {label: sorted(spared.get(label, ())) for label in self._lists}
        self._checkpoint, self._device, self._steps = Checkpoint(model or SD21_BASE, alternatives), device, steps
        self._paintings, self._replaced = Paintings(work), replaced
        self._settings: dict[str, Any] = {
            "template": TEMPLATE,
            "steps": steps,
            "guidance": GUIDANCE,
            "scheduler": SCHEDULER,
            "readout": READOUT,
        }
        self._candidates, self._alternatives = candidates or CANDIDATES, alternatives

        # Counted from the last set, so that a stopped redraw resumes when its command is run again.
        drawn = [exemplar for found in replaced[:1] for exemplar in found.exemplars if exemplar.diffused]
        written = {exemplar.label: (exemplar.seed or 0) // _SEEDS_PER_DRAW for exemplar in drawn}
        self._redrawn = written | self._paintings.redrawn()
        for name in redraw:
            if (label := lookup(name, self._lists)) is None:
                hint = nearest(name, self._lists)
                raise TideError(f"--redraw {name}: this build draws no exemplars of such a class{hint}.")
            self._redrawn[label] = written.get(label, 0) + 1
        self._reused = {label: found for label in self._lists if (found := self._reuse(label))}
        wanted = [entry for entry in lists if entry.name not in self._reused]
        tokenizer = self._checkpoint.tokenizer() if wanted else None
        self._wanted = {entry.name: self._candidates_of(entry, tokenizer) for entry in wanted}
        every = {candidate.name: candidate for each in self._wanted.values() for candidate in each}
        self._undrawn = [candidate for name, candidate in every.items() if name not in self._paintings]
        if self._undrawn and device.type == "cpu":
            minutes = len(self._undrawn) * cpu_seconds(steps) / 60
            span = f"{minutes / 60:.0f} hours" if minutes > 100 else f"{max(minutes, 2):.0f} minutes"
            log.warning(
                f"With no GPU, drawing {len(self._undrawn):,} exemplars will take about {span} with a model the size "
                f"of Stable Diffusion 2.1 base. Each is saved, so you can stop and resume. {alternatives}"
            )

    def run(self) -> Generated:
        """Draw what is missing, and check each new class's exemplars against each other."""
        if self._undrawn:
            self._draw()
        classes = dict(self._reused)
        # The same features for every quality, so that changing it keeps the exemplars.
        features, _ = presets.choose("best", self._device)
        with progress("Checking exemplars", len(self._wanted)) as advance:
            for label, candidates in self._wanted.items():
                classes[label] = self._checked(label, [self._exemplar(label, c) for c in candidates], features)
                advance(1)
        classes = {label: _without(classes[label], spared) for label, spared in self._spared.items()}
        exemplars = [exemplar for found in classes.values() for exemplar in found.exemplars]
        agreement = {label: found.agreement for label, found in classes.items()}
        return Generated(exemplars, [self._stage] if classes else [], agreement, failure=self._failure(exemplars))

    @property
    def _stage(self) -> Stage:
        model, revision = self._checkpoint.model, self._checkpoint.revision
        settings = self._settings | {"candidates": self._candidates}
        return Stage(name=SOURCE, made_by=_MADE_BY, model=model, revision=revision, settings=settings)

    def _failure(self, exemplars: Sequence[Exemplar]) -> str | None:
        concepts = {(label, concept) for label, entry in self._lists.items() for concept in entry.concepts}
        failed = {(label, concept) for label, concept in concepts if concept not in self._spared[label]}
        failed -= {(exemplar.label, concept) for exemplar in exemplars for concept in exemplar.marks}
        if 2 * len(failed) <= len(concepts):
            return None
        return (
            f"Most concepts failed: for {len(failed):,} of {len(concepts):,}, attention found nothing or the drawn "
            "exemplars disagree, so the transfer was not started. Try --redraw CLASS, more --candidates or larger "
            "parts in --concepts, or give these exemplars to --exemplars-from to go on with the rest. "
            + self._alternatives
        )

    def _seeds(self, label: str) -> range:
        first = _SEEDS_PER_DRAW * self._redrawn.get(label, 0)
        return range(first, first + self._candidates)

    def _reuse(self, label: str) -> _Class | None:
        """The class's exemplars in a set that drew them as this build would, with every map that is wanted now."""
        entry, stage = self._lists[label], self._stage
        for replaced in self._replaced:
            before = next((known for known in replaced.classes if known.name == label), None)
            exemplars = [exemplar for exemplar in replaced.exemplars if exemplar.label == label]
            drawn = [exemplar for exemplar in exemplars if exemplar.diffused]
            spared = {concept for exemplar in exemplars if not exemplar.diffused for concept in exemplar.marks}
            prompts = " ".join(exemplar.prompt or "" for exemplar in drawn)
            if (
                before
                and (before.phrase, before.concepts) == (entry.phrase, entry.concepts)
                and all(words in prompts for words in (entry.phrase, *entry.concepts))
                and {exemplar.seed for exemplar in drawn} == set(self._seeds(label))
                and spared <= set(self._spared[label])
                and any(
                    (source.name, source.revision) == (stage.name, stage.revision)
                    and all(source.settings.get(name) == value for name, value in stage.settings.items())
                    for source in replaced.manifest.provenance.exemplars
                )
            ):
                return _Class(drawn, before.agreement)
        return None

    def _candidates_of(self, entry: ConceptList, tokenizer: Any) -> list[_Candidate]:
        return [
            _Candidate(
                prompt, seed, json_id([self._checkpoint.revision, self._settings, prompt.text, prompt.tokens, seed])
            )
            for prompt in make_prompts(tokenizer, entry.phrase, entry.concepts)
            for seed in self._seeds(entry.name)
        ]

    def _draw(self) -> None:
        painter = Painter(self._checkpoint, self._device, self._steps)
        self._paintings.save_redrawn(self._redrawn)
        with progress(
            f"Steps of drawing {len(self._undrawn):,} exemplars", len(self._undrawn) * self._steps
        ) as advance:
            for prompt, seed, name in self._undrawn:
                self._paintings[name] = painter.paint(prompt, seed, advance)

    def _exemplar(self, label: str, candidate: _Candidate) -> Exemplar:
        painting = self._paintings[candidate.name]
        masks = zip(candidate.prompt.tokens, painting.masks, strict=True)
        found = identify(painting.picture)
        return Exemplar(
            label=label,
            source="generated",
            key=f"{label}/generated-{candidate.seed}-{found.sha256[:8]}.png",
            marks={concept: Mark(mask, "mask", _MADE_BY) for concept, mask in masks if mask.any()},
            prompt=candidate.prompt.text,
            seed=candidate.seed,
            picture=painting.picture,
            **vars(found),
        )

    def _checked(self, label: str, exemplars: list[Exemplar], features: Features) -> _Class:
        if self._candidates == 1:
            return _Class(exemplars, {})
        entry = self._lists[label]
        views = features.describe([load_picture(exemplar.picture or b"") for exemplar in exemplars], entry.phrase)
        guides = [Support(view, exemplar.marks) for view, exemplar in zip(views, exemplars, strict=True)]
        agreement = cross_check(entry.concepts, guides)
        return _Class(
            [replace(exemplar, marks=marks) for exemplar, marks in zip(exemplars, agreement.kept, strict=True)],
            {concept: round(agreement.scores.get(concept, 0.0), 3) for concept in entry.concepts},
        )


def _without(found: _Class, spared: Collection[str]) -> _Class:
    return _Class(
        [replace(e, marks={c: mark for c, mark in e.marks.items() if c not in spared}) for e in found.exemplars],
        {concept: score for concept, score in found.agreement.items() if concept not in spared},
    )
