"""Run a classifier over one domain, and keep what the figures and the report need."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from tide_schema.images import ImageFile
from tide_train.data.encoder import Encoder
from tide_train.data.source import Example, labels_and_maps
from tide_train.data.views import ImageView
from tide_train.inference.classifier import Classifier, Verdict
from tide_train.results import ClassResult, Correction, DomainResult
from tide_train.training.losses import overlap
from tide_vision import Tokens

_PARTS_KEPT = 400


@dataclass
class Measurements:
    """One domain. Each of the first five lists has an entry for each readable image, as `softmax` has with a head.

    `parts` holds some concepts' names and features, and `shown` the first image of each true and final class.
    """

    domain: str
    role: Literal["source", "target"]
    truth: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    final: list[str] = field(default_factory=list)
    flagged: list[bool] = field(default_factory=list)
    confidence: list[float] = field(default_factory=list)
    softmax: list[float] = field(default_factory=list)
    overlaps: list[float] = field(default_factory=list)
    ious: list[float] = field(default_factory=list)
    parts: list[tuple[str, np.ndarray]] = field(default_factory=list)
    shown: dict[tuple[str, str], ImageFile] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    @property
    def hits(self) -> np.ndarray:
        """(image,) bool: whether the final class is right."""
        return np.array(self.final) == np.array(self.truth)

    def result(self) -> DomainResult:
        before, after = np.array(self.first) == np.array(self.truth), self.hits
        by_class = defaultdict(list)
        confusions: dict[str, Counter[str]] = defaultdict(Counter)
        for row, (name, answer) in enumerate(zip(self.truth, self.final, strict=True)):
            by_class[name].append(row)
            if answer != name:
                confusions[name][answer] += 1
        return DomainResult(
            domain=self.domain,
            role=self.role,
            images=len(self.truth),
            before=before.mean(),
            after=after.mean(),
            flagged=fmean(self.flagged),
            fixed=(after & ~before).mean(),
            broken=(before & ~after).mean(),
            auroc=auroc(np.array(self.confidence), after),
            softmax_auroc=auroc(np.array(self.softmax), after) if self.softmax else None,
            overlap=fmean(self.overlaps) if self.overlaps else None,
            iou=fmean(self.ious) if self.ious else None,
            classes={
                name: ClassResult(images=len(rows), before=before[rows].mean(), after=after[rows].mean())
                for name, rows in sorted(by_class.items())
            },
            confusions={name: dict(answers.most_common()) for name, answers in sorted(confusions.items())},
            unreadable=self.unreadable,
        )


def auroc(scores: np.ndarray, hits: np.ndarray) -> float | None:
    """The chance that a hit scores above an error, ties counting a half. None unless there are both."""
    return float(roc_auc_score(hits, scores)) if 0 < hits.sum() < len(hits) else None


def iou(saliency: Tensor, maps: Tensor) -> Tensor:
    """IoU of the patches where each is at least half of its peak. Both are (..., patch) in [0, 1]."""
    ours, theirs = saliency >= 0.5, maps >= maps.amax(-1, keepdim=True) / 2
    return (ours & theirs).sum(-1) / (ours | theirs).sum(-1)


@torch.no_grad()
def measure(
    model: Classifier,
    encoder: Encoder,
    seen: Measurements,
    files: Sequence[ImageFile],
    annotated: Mapping[str, Example],
    correction: Correction,
) -> None:
    """Add the files to `seen`. `annotated` has those with maps, by key."""
    unreadable: dict[int, str] = {}
    views = [ImageView(file) for file in files]

    def judge(rows: list[int], features: Tokens) -> tuple[Tokens, list[Verdict]]:
        return features, model.judge(encoder, [views[row] for row in rows], features, correction)

    for rows, (features, verdicts) in encoder.apply(judge, views, f"Evaluating {seen.domain}", unreadable):
        batch = [files[row] for row in rows]
        for file, verdict in zip(batch, verdicts, strict=True):
            first, final = model.classes[verdict.first.labels], model.classes[verdict.final.labels]
            seen.truth.append(file.label)
            seen.first.append(first)
            seen.final.append(final)
            seen.flagged.append(verdict.flagged)
            seen.confidence.append(verdict.confidence)
            if verdict.softmax is not None:
                seen.softmax.append(verdict.softmax)
            seen.shown.setdefault((file.label, final), file)
        examples = {row: annotated[file.key] for row, file in enumerate(batch) if file.key in annotated}
        if examples:
            _compare_maps(model, features.take(torch.tensor(list(examples))), list(examples.values()), seen)
        elif not annotated:
            labels = torch.stack([verdict.final.labels for verdict in verdicts])
            _keep_parts(model, features, labels, torch.stack([verdict.final.maps for verdict in verdicts]), seen)
    seen.unreadable += sorted(files[row].key for row in unreadable)


def _compare_maps(model: Classifier, features: Tokens, examples: list[Example], seen: Measurements) -> None:
    network = model.network
    labels, maps = labels_and_maps(examples, model.concepts, network.backbone.side, features.patches.device)
    saliency, present = model.decider.maps(network, features, labels), maps.any(2)
    seen.overlaps += overlap(saliency, maps)[present].tolist()
    seen.ious += iou(saliency, maps)[present].tolist()
    _keep_parts(model, features, labels, maps, seen)


def _keep_parts(model: Classifier, features: Tokens, labels: Tensor, maps: Tensor, seen: Measurements) -> None:
    if len(seen.parts) < _PARTS_KEPT:
        found = model.network.concept_features(features, maps).cpu().numpy()
        for row, slot in maps.any(2).nonzero().tolist():
            entry = model.info.classes[labels[row]]
            seen.parts.append((f"{entry.family or entry.name}: {entry.kept[slot]}", found[row, slot]))
