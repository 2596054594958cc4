"""The card of a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tide_cards.rendering import render
from tide_schema.format import DatasetInfo


@dataclass(frozen=True)
class TrainedOn:
    """The annotation set. `ref` and `commit` are None unless it came from the Hub."""

    dataset: DatasetInfo
    content_id: str
    license: str
    version: str | None = None
    ref: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class Results:
    """A table whose first row is its header, the settings that it was measured under, and what must be said of it."""

    rows: Sequence[Sequence[str]]
    settings: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ModelFacts:
    """What a model's card states."""

    tool: str
    recipe: str
    recipe_yaml: str
    seed: int
    backbone: str
    base_model: str | None
    """The Hub model that training started from; None for random weights."""
    base_license: str | None
    annotations: TrainedOn
    sources: Sequence[str]
    images: Mapping[str, int]
    """By class, the number of training images."""
    concepts: Mapping[str, Sequence[str]]
    """By class, the concepts that the model uses."""
    missing_classes: Sequence[str] = ()
    caveat: str | None = None
    results: Results | None = None


def model_card(facts: ModelFacts, repo: str, license: str | None = None) -> str:
    """The `README.md` of the model repo `repo`. `license` is the publisher's choice for the weights, if any."""
    ref = facts.annotations.ref
    front_matter = {
        "license": license,
        "library_name": "tide",
        "pipeline_tag": "image-classification",
        "base_model": facts.base_model if "/" in (facts.base_model or "") else None,
        "datasets": ref and [ref.partition("@")[0]],
        "tags": ["tide", "domain-generalization", "part-concepts"],
    }
    stated = {name: value for name, value in front_matter.items() if value}
    return render("model.md.jinja", stated, model=facts, repo=repo, license=license)
