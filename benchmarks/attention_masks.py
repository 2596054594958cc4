"""Score exemplars whose maps come from attention, against part masks drawn by people.

    python -m benchmarks.attention_masks degraded PARTS [--seeds N] [--device D]
    python -m benchmarks.attention_masks generated PARTS --out SET [--diffusion-model ID|DIR] [--quality Q]

PARTS is as for quality.py. `degraded` gives the three exemplars' true masks the look of attention, and passes them
through the code that binarises real attention. `generated` builds a set from drawn exemplars, so it needs Stable
Diffusion's real weights. Results are printed, and appended to results/attention_masks.jsonl.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
import typer
from PIL import Image
from scipy import ndimage

from benchmarks.quality import SQUARE, Marks, Outcome, Trial, figures, read_marks
from tide_annotate import build
from tide_annotate.diffusion.attention import binarise
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Support
from tide_annotate.transfer.presets import choose
from tide_schema import open_set
from tide_schema.format.records import Mark
from tide_schema.runtime.console import progress

GRID, BLUR, BLEED, FLOOR, NOISE = 16, 1.0, 0.3, 0.1, 0.1
"""The blur's deviation is in cells. The last three are shares of a map's peak."""

app = typer.Typer(add_completion=False)


def like_attention(marks: dict[str, Mark], random: np.random.Generator) -> dict[str, Mark]:
    masks = torch.from_numpy(np.stack([mark.mask for mark in marks.values()]))
    maps = ndimage.gaussian_filter(F.adaptive_avg_pool2d(masks.float(), GRID).numpy(), (0, BLUR, BLUR), mode="nearest")
    maps /= maps.max((1, 2), keepdims=True)
    maps += BLEED * (maps.sum(0) - maps) + FLOOR + NOISE * random.standard_normal(maps.shape)
    found = binarise(torch.from_numpy(maps.clip(min=0)))
    return {concept: Mark(mask) for concept, mask in zip(marks, found, strict=True) if mask.any()}


class DegradedTrial(Trial):
    def degraded(self, seeds: int) -> Iterator[tuple[str, list[Outcome]]]:
        clean = read_marks(self._parts / "exemplars" / "three.json", self._label)
        yield "clean", self._match(clean, self._whole, self._whole)
        for seed in range(seeds):
            random = np.random.default_rng([seed, *self._label.encode()])
            marks: Marks = {path: like_attention(own, random) for path, own in clean.items()}
            yield f"degraded, seed {seed}", self._match(marks, self._whole, self._whole)
            guides = [Support(self._exemplar_views[path][0], own) for path, own in marks.items()]
            checked = dict(zip(marks, cross_check(self._concepts, guides).kept, strict=True))
            outcomes = self._match(checked, self._whole, self._whole) if any(checked.values()) else None
            yield f"degraded and checked as drawn exemplars are, seed {seed}", outcomes or self._nothing()

    def _nothing(self) -> list[Outcome]:
        return [
            Outcome((self._label, concept), case.number, 0, False, np.nan)
            for case in self._whole
            for concept, true in zip(self._concepts, case.truth, strict=True)
            if true.any()
        ]


def report(result: dict) -> None:
    print(line := json.dumps(result), flush=True)
    with (Path(__file__).parent / "results" / "attention_masks.jsonl").open("a") as results:
        print(line, file=results)


@app.command()
def degraded(parts: Path, seeds: int = 1, device: str = "cpu") -> None:
    classes = json.loads((parts / "truth" / "parts.json").read_bytes())
    features, matcher = choose("best", torch.device(device))
    conditions = defaultdict(list)
    with progress("Classes", len(classes)) as advance:
        for label, concepts in classes.items():
            for condition, outcomes in DegradedTrial(parts, label, concepts, features, matcher).degraded(seeds):
                conditions[condition] += outcomes
            advance(1)
    clean = figures(conditions["clean"])["miou"]
    for condition, outcomes in conditions.items():
        miou = figures(outcomes)["miou"]
        lost = sorted({"/".join(outcome.part) for outcome in outcomes if np.isnan(outcome.confidence)})
        report({"condition": condition, "miou": miou, "of_clean": round(miou / clean, 3), "not_annotated": lost})


@app.command()
def generated(
    parts: Path,
    out: Annotated[Path, typer.Option()],
    diffusion_model: str | None = None,
    quality: str = "best",
    device: str | None = None,
) -> None:
    classes = json.loads((parts / "truth" / "parts.json").read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        (concepts := Path(folder, "concepts.yaml")).write_text(json.dumps(classes))
        options = {"concepts": concepts, "diffusion_model": diffusion_model, "quality": quality, "device": device}
        print(build(parts / "images", out=out, **options))
    built, outcomes = open_set(out), []
    for row in built.domain(built.domains[0]):
        label, stem = row.image.label, Path(row.image.key).stem
        truth = np.asarray(Image.open(parts / "truth" / label / f"{stem}.png").resize(SQUARE, Image.NEAREST))
        maps = dict(zip(row.concepts, zip(row.masks, row.confidence, strict=True), strict=True))
        for number, concept in enumerate(classes[label], 1):
            if (true := truth == number).any():
                mask, confidence = maps.get(concept, (np.zeros(SQUARE, bool), np.nan))
                iou = (mask & true).sum() / (mask | true).sum()
                outcomes.append(Outcome((label, concept), int(stem), iou, mask.any(), confidence))
    stage = built.manifest.provenance.exemplars[0]
    report({"condition": "generated", "quality": quality, "model": [stage.model, stage.revision], **figures(outcomes)})


if __name__ == "__main__":
    app()
