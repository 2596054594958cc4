"""`predict`: classes for image files, with the reasons."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tide_schema.errors import TideError
from tide_schema.images import ImageFile, walk
from tide_schema.runtime import as_list, log
from tide_train.data.origin import dataset_folders
from tide_train.data.views import ImageView
from tide_train.inference.classifier import Classifier, Verdict, check_correction, from_pretrained
from tide_train.inference.masking import Explanation
from tide_train.runs import Run
from tide_train.text import table


@dataclass(frozen=True)
class Prediction:
    """One image's result. `label` is None if the model abstained, or if the file gave an `error`.

    `concepts` has the cosine distance of each concept of the final class to its signature, from 0 to 2.
    `rounds` has the `label` and `concepts` of each round of Algorithm 1.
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

    def json(self) -> str:
        """One line."""
        return json.dumps(asdict(self))


def predictions_table(predictions: Iterable[Prediction]) -> str:
    """The predictions for a terminal."""
    rows = [["Image", "Class", "Confidence", "Corrected", "Distance to signatures"]]
    for each in predictions:
        if each.error:
            rows.append([each.image, "(unreadable)", "", "", each.error])
            continue
        distances = ", ".join(f"{name} {distance:.2f}" for name, distance in each.concepts.items())
        corrected = f"from {each.initial_label}" if each.corrected else "no"
        rows.append([each.image, each.label or "(abstained)", f"{each.confidence:.2f}", corrected, distances])
    return table(rows, left=(0, 1, 3, 4))


def predict(
    run: str | Path | Run | Classifier,
    images: str | Path | Iterable[str | Path],
    *,
    correction: str = "safe",
    abstain_below: float = 0,
    explain: str | Path | None = None,
    device: str | None = None,
) -> list[Prediction]:
    """Classify files, and the images below folders, in order. A file that cannot be read stops no other.

    `explain` is a folder for a picture of each image's concept maps, before and after correction.
    """
    chosen = check_correction(correction)
    if not 0 <= abstain_below <= 1:
        raise TideError("--abstain-below is a confidence, from 0 to 1.")
    names = _expand(as_list(images))
    model = run if isinstance(run, Classifier) else from_pretrained(run, device=device)
    if explain is not None and any(map(Path(explain).resolve().is_relative_to, dataset_folders(model.run))):
        raise TideError(
            f"{explain} is in the dataset's folder, where the next build would take the explanations for its images. "
            "Choose another folder with --explain."
        )
    if model.info.caveat:
        log.warning(model.info.caveat)
    encoder, files = model.encoder(cached=False), [ImageFile(name, "", "", None, Path(name)) for name in names]
    results: dict[int, Prediction] = {}
    unreadable: dict[int, str] = {}
    views = [ImageView(file) for file in files]
    for rows, features in encoder.readable(views, "Classifying", unreadable):
        for row, verdict in zip(
            rows, model.judge(encoder, [views[row] for row in rows], features, chosen), strict=True
        ):
            drawn = None
            if explain is not None:
                from tide_train.inference.explain import save_explanation

                drawn = save_explanation(model, files[row], verdict, Path(explain), row + 1, len(files))
            results[row] = _prediction(model, names[row], verdict, verdict.confidence < abstain_below, drawn)
    return [results.get(row) or Prediction(name, error=unreadable[row]) for row, name in enumerate(names)]


def _expand(images: Sequence[str | Path]) -> list[str]:
    names = []
    for image in images:
        if Path(image).is_dir():
            found = [str(path) for paths in walk(Path(image)).values() for path in paths]
            if not found:
                raise TideError(f"There are no images in {image}.")
            names += sorted(found)
        else:
            names.append(os.fspath(image))
    return names


def _prediction(model: Classifier, name: str, verdict: Verdict, abstained: bool, drawn: Path | None) -> Prediction:
    def distances(explanation: Explanation) -> dict[str, float]:
        pairs = zip(model.concepts[explanation.labels], explanation.distances.tolist(), strict=False)
        return {concept: round(distance, 4) for concept, distance in pairs}

    return Prediction(
        image=name,
        label=None if abstained else model.classes[verdict.final.labels],
        confidence=round(verdict.confidence, 6),
        concepts=distances(verdict.final),
        initial_label=model.classes[verdict.first.labels],
        flagged=verdict.flagged,
        corrected=verdict.corrected,
        abstained=abstained,
        rounds=[
            {"label": model.classes[explanation.labels], "concepts": distances(explanation)}
            for explanation in verdict.rounds
        ],
        explanation=str(drawn) if drawn else None,
    )
