"""Score exemplars whose maps come from attention, against part masks drawn by people.

    python -m benchmarks.attention_masks degraded PARTS [--seeds N] [--device D]
    python -m benchmarks.attention_masks generated PARTS --out SET [--diffusion-model ID|DIR] [--quality Q]

PARTS is quality.py's parts/. `degraded` gives the three exemplars' true masks the look of attention, and passes them
through the code that binarises real attention. `generated` builds a set from drawn exemplars, so it needs Stable
Diffusion's real weights. Results are printed, and appended to results/attention_masks.jsonl.
"""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
import typer
from scipy import ndimage

from benchmarks.quality import changed_exemplars, figures, part_names, part_outcomes, report
from tide_annotate import build
from tide_annotate.diffusion.attention import binarise
from tide_annotate.transfer import presets
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Support, working_picture
from tide_schema import open_set
from tide_schema.format import Exemplar, Mark

RESULTS = "attention_masks.jsonl"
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


def degrade(exemplars: list[Exemplar], seed: int, checked: bool, device: str) -> list[Exemplar]:
    """The exemplars with marks like attention. If `checked`, only those that a generator would keep."""
    features, changed = presets.choose("best", torch.device(device))[0], []
    for label in dict.fromkeys(exemplar.label for exemplar in exemplars):
        own, random = [e for e in exemplars if e.label == label], np.random.default_rng([seed, *label.encode()])
        marks = [like_attention(exemplar.marks, random) for exemplar in own]
        if checked:
            views = features.describe([working_picture(exemplar.picture) for exemplar in own], label)
            marks = cross_check(sorted(set().union(*marks)), list(map(Support, views, marks))).kept
        changed += [replace(exemplar, marks=dict(kept)) for exemplar, kept in zip(own, marks, strict=True) if kept]
    return changed


@app.command()
def degraded(parts: Path, seeds: int = 1, device: str = "cpu") -> None:
    conditions, mious = {"clean": list}, {}
    for seed in range(seeds):
        for name, checked in (("degraded", False), ("degraded and checked as drawn exemplars are", True)):
            conditions[f"{name}, seed {seed}"] = partial(degrade, seed=seed, checked=checked, device=device)
    for condition, change in conditions.items():
        with tempfile.TemporaryDirectory() as folder:
            source = changed_exemplars(parts, Path(folder), change)
            out = build(parts / "images", exemplars_from=source, out=Path(folder, "set"), device=device).path
            miou = mious[condition] = figures("parts", part_outcomes(out, parts))["visible_iou"]
            marked = {f"{e.label}/{concept}" for e in open_set(source).exemplars for concept in e.marks}
        lost = sorted({f"{label}/{name}" for label, names in part_names(parts).items() for name in names} - marked)
        share = round(miou / mious["clean"], 3)
        report(RESULTS, {"condition": condition, "miou": miou, "of_clean": share, "not_annotated": lost})


@app.command()
def generated(
    parts: Path,
    out: Annotated[Path, typer.Option()],
    diffusion_model: str | None = None,
    quality: str = "best",
    device: str | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (concepts := Path(folder, "concepts.yaml")).write_text(json.dumps(part_names(parts)))
        options = {"concepts": concepts, "diffusion_model": diffusion_model, "quality": quality, "device": device}
        print(build(parts / "images", out=out, generator="diffusion", **options))
    stage, found = open_set(out).manifest.provenance.exemplars[0], figures("parts", part_outcomes(out, parts))
    report(RESULTS, {"condition": "generated", "quality": quality, "model": [stage.model, stage.revision], **found})


if __name__ == "__main__":
    app()
