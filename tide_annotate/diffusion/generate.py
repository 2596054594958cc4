"""Generated exemplars: draw several for each class, and keep the maps on which they agree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tide_annotate.diffusion.attention import READOUT
from tide_annotate.diffusion.checkpoint import SD21_BASE, Checkpoint
from tide_annotate.diffusion.kept import SOURCE, Paintings, drawing_record, replaced_sets
from tide_annotate.diffusion.painter import GUIDANCE, SCHEDULER, Painter, cpu_seconds
from tide_annotate.diffusion.prompts import TEMPLATE, Prompt, make_prompts
from tide_annotate.transfer import presets
from tide_annotate.transfer.agreement import Agreement, cross_check
from tide_annotate.transfer.interface import Features, Support
from tide_schema.format import ConceptList, Exemplar, Mark, Stage, json_id
from tide_schema.images import identify, load_picture
from tide_schema.runtime import log, progress

_MADE_BY = "cross-attention"
_SEEDS_PER_DRAW = 1000


@dataclass(frozen=True)
class Generated:
    """The exemplars, each concept's agreement by class, and their source. A picture may have kept no mark."""

    exemplars: list[Exemplar]
    agreement: dict[str, dict[str, float]]
    stage: Stage


class _Class(NamedTuple):
    exemplars: list[Exemplar]
    agreement: dict[str, float]


class _Candidate(NamedTuple):
    prompt: Prompt
    seed: int
    name: str


class Generator:
    """Exemplars for `lists`, drawn only where `out` has none. Making it finds any fault that needs no drawing.

    `spared` names, by class, the concepts that need no map. The prompt names them all the same, so that marking one
    concept changes no picture and no other map. `alternatives` says what a user can do instead of drawing.
    """

    def __init__(
        self,
        lists: Sequence[ConceptList],
        spared: Mapping[str, Collection[str]],
        out: Path,
        *,
        model: str | Path | None,
        candidates: int,
        steps: int,
        redraw: Collection[str],
        device: torch.device,
        alternatives: str,
    ) -> None:
        self._lists = {entry.name: entry for entry in lists}
        self._spared = {label: sorted(spared.get(label, ())) for label in self._lists}
        self._checkpoint, self._device, self._steps = Checkpoint(model or SD21_BASE, alternatives), device, steps
        self._paintings, self._replaced = Paintings(out), replaced_sets(out)
        self._settings: dict[str, Any] = {
            "template": TEMPLATE,
            "steps": steps,
            "guidance": GUIDANCE,
            "scheduler": SCHEDULER,
            "readout": READOUT,
        }
        self._candidates = candidates

        # Counted from the last set, so that a stopped redraw resumes when its command is run again.
        written = drawing_record(self._replaced[0], "redrawn") if self._replaced else {}
        self._redrawn = written | self._paintings.redrawn() | {label: written.get(label, 0) + 1 for label in redraw}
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
        features, _ = presets.choose("best", "dinov2", self._device)
        with progress("Checking exemplars", len(self._wanted)) as advance:
            for label, candidates in self._wanted.items():
                classes[label] = self._checked(label, [self._exemplar(label, c) for c in candidates], features)
                advance(1)
        classes = {label: _without(classes[label], spared) for label, spared in self._spared.items()}
        records: dict[str, Any] = {
            "candidates": self._candidates,
            "redrawn": dict(sorted(self._redrawn.items())),
            "spared": {label: spared for label, spared in self._spared.items() if spared},
            "digests": {label: self._digest(label, found.exemplars) for label, found in classes.items()},
        }
        stage = Stage(
            name=SOURCE,
            made_by=_MADE_BY,
            model=self._checkpoint.model,
            revision=self._checkpoint.revision,
            settings=self._settings | records,
        )
        exemplars = [exemplar for found in classes.values() for exemplar in found.exemplars]
        return Generated(exemplars, {label: found.agreement for label, found in classes.items()}, stage)

    def _seeds(self, label: str) -> range:
        first = _SEEDS_PER_DRAW * self._redrawn.get(label, 0)
        return range(first, first + self._candidates)

    def _digest(self, label: str, exemplars: Sequence[Exemplar]) -> str:
        """Ties a class's exemplars to all that shaped them."""
        entry, made = self._lists[label], sorted(exemplar.content_id for exemplar in exemplars if exemplar.marks)
        recipe = [self._checkpoint.revision, self._settings, entry.phrase, entry.concepts, list(self._seeds(label))]
        return json_id([recipe, made])[:16]

    def _reuse(self, label: str) -> _Class | None:
        for replaced in self._replaced:
            exemplars = [e for e in replaced.exemplars if (e.label, e.source) == (label, "generated")]
            complete = set(drawing_record(replaced, "spared").get(label, ())) <= set(self._spared[label])
            if (
                exemplars
                and complete
                and drawing_record(replaced, "digests").get(label) == self._digest(label, exemplars)
            ):
                return _Class(exemplars, next(entry.agreement for entry in replaced.classes if entry.name == label))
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
        agreement = vouched_for(entry.concepts, guides)
        return _Class(
            [replace(exemplar, marks=marks) for exemplar, marks in zip(exemplars, agreement.kept, strict=True)],
            {concept: round(agreement.scores.get(concept, 0.0), 3) for concept in entry.concepts},
        )


def vouched_for(concepts: Sequence[str], guides: Sequence[Support]) -> Agreement:
    """Keep only the marks that another guide agrees with, which a concept's lone mark cannot be."""
    checked = cross_check(concepts, guides, strict=True)
    kept = [{concept: mark for concept, mark in marks.items() if concept in checked.scores} for marks in checked.kept]
    return replace(checked, kept=kept)


def _without(found: _Class, spared: Collection[str]) -> _Class:
    return _Class(
        [replace(e, marks={c: mark for c, mark in e.marks.items() if c not in spared}) for e in found.exemplars],
        {concept: score for concept, score in found.agreement.items() if concept not in spared},
    )
