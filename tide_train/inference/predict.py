"""`predict`: classes for images, with the reasons."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tide_schema.errors import TideError
from tide_schema.runtime import log
from tide_train.data.origin import dataset_folders
from tide_train.data.views import ImageView
from tide_train.inference.classifier import Classifier, Verdict, check_correction, from_pretrained
from tide_train.inference.examples import TrainingExamples
from tide_train.inference.pictures import Picture, as_files
from tide_train.model.decider import Explanation
from tide_train.runs import Run, caveat
from tide_train.text import table
from tide_vision import Tokens


@dataclass(frozen=True)
class Prediction:
    """One image's result. `label` is None if the model abstained, or if the file gave an `error`.

    Of the final class: `contributions` add up to its `score`, `maps` has each part's, (side, side) float32 in [0, 1],
    and `concepts` each part's cosine distance to its signature, from 0 to 2.
    `unknown` is the chance that the image is of no class. `rounds` has the `label` and `concepts` of Algorithm 1's.
    """

    image: str
    label: str | None = None
    confidence: float | None = None
    concepts: dict[str, float] = field(default_factory=dict)
    initial_label: str | None = None
    flagged: bool = False
    corrected: bool = False
    abstained: bool = False
    rounds: list[dict[str, object]] = field(default_factory=list)
    explanation: str | None = None
    error: str | None = None
    unknown: float | None = None
    score: float | None = None
    contributions: dict[str, float] = field(default_factory=dict)
    runner_up: str | None = None
    runner_up_contributions: dict[str, float] = field(default_factory=dict)
    separated_by: str | None = None
    maps: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    def json(self) -> str:
        """One line, without the maps."""
        return json.dumps({name: value for name, value in vars(self).items() if name != "maps"})


def predictions_table(predictions: Iterable[Prediction]) -> str:
    """The predictions for a terminal."""
    rows = [["Image", "Class", "Confidence", "Corrected", "Runner-up", "Contributions to the score"]]
    for each in predictions:
        if each.error:
            rows.append([each.image, "(unreadable)", "", "", "", each.error])
            continue
        terms = ", ".join(f"{name} {value:+.1f}" for name, value in each.contributions.items())
        corrected = f"from {each.initial_label}" if each.corrected else "no"
        label = each.label or "(abstained)"
        rows.append([each.image, label, f"{each.confidence:.2f}", corrected, str(each.runner_up), terms])
    return table(rows, left=(0, 1, 3, 4, 5))


def predict(
    run: str | Path | Run | Classifier,
    images: Picture | Iterable[Picture],
    *,
    correction: str = "safe",
    abstain_below: float = 0,
    explain: str | Path | None = None,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, the images below folders, PIL images, arrays and tensors, in order.

    A file that cannot be read stops no other. `explain` is a folder for a picture of each image's reasons.
    """
    chosen = check_correction(correction)
    if not 0 <= abstain_below <= 1:
        raise TideError("--abstain-below is a confidence, from 0 to 1.")
    files = as_files(images)
    model = run if isinstance(run, Classifier) else from_pretrained(run, device=device)
    if explain is not None and any(map(Path(explain).resolve().is_relative_to, dataset_folders(model.run))):
        raise TideError(
            f"{explain} is in the dataset's folder, where the next build would take the explanations for its images. "
            "Choose another folder with --explain."
        )
    if warning := caveat(list(model.info.borrowed), model.info.own_exemplars):
        log.warning(warning)
    encoder, examples, views = model.encoder(cached=False), TrainingExamples(model), list(map(ImageView, files))
    results: dict[int, Prediction] = {}
    unreadable: dict[int, str] = {}

    def judge(rows: list[int], features: Tokens) -> list[Verdict]:
        return model.judge(encoder, [views[row] for row in rows], features, chosen)

    for rows, verdicts in encoder.apply(judge, views, "Classifying", unreadable):
        for row, verdict in zip(rows, verdicts, strict=True):
            file, path = files[row], None
            if explain is not None:
                from tide_train.inference.explain import draw_explanation, save_explanation

                drawn = draw_explanation(model, file, verdict, examples)
                path = save_explanation(drawn, file, Path(explain), row + 1, len(files))
            results[row] = _prediction(model, file.key, verdict, verdict.confidence < abstain_below, path)
    return [results.get(row) or Prediction(file.key, error=unreadable[row]) for row, file in enumerate(files)]


def _prediction(model: Classifier, name: str, verdict: Verdict, abstained: bool, drawn: Path | None) -> Prediction:
    def distances(explanation: Explanation) -> dict[str, float]:
        pairs = zip(model.concepts[explanation.labels], explanation.distances.tolist(), strict=False)
        return {concept: round(distance, 4) for concept, distance in pairs}

    def contributions(explanation: Explanation) -> dict[str, float]:
        return {term: round(value, 4) for term, value in model.contributions(explanation).items()}

    final, side = verdict.final, model.network.backbone.side
    return Prediction(
        image=name,
        label=None if abstained else model.classes[final.labels],
        confidence=round(verdict.confidence, 6),
        concepts=distances(final),
        initial_label=model.classes[verdict.first.labels],
        flagged=verdict.flagged,
        corrected=verdict.corrected,
        abstained=abstained,
        rounds=[{"label": model.classes[each.labels], "concepts": distances(each)} for each in verdict.rounds],
        explanation=str(drawn) if drawn else None,
        unknown=round(verdict.unknown, 6),
        score=round(float(final.contributions.sum()), 4),
        contributions=contributions(final),
        runner_up=model.classes[verdict.rival.labels],
        runner_up_contributions=contributions(verdict.rival),
        separated_by=model.separation(verdict)[0],
        maps=dict(zip(model.concepts[final.labels], final.maps.view(-1, side, side).cpu().numpy(), strict=False)),
    )
