"""Recipes: every setting that shapes a run, as one typed config that can be printed, edited and passed back."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from tide_schema.errors import TideError, listed
from tide_schema.names import nearest
from tide_train.migration import upgrade_recipe
from tide_vision import DEFAULT_BACKBONE, public_name

Share = Annotated[float, Field(ge=0, le=1)]
TrainingView = Literal["quantise", "blur", "canny", "ink"]

_MOST_BYTES, _MOST_DEPTH, _MOST_ALIASES = 100_000, 8, 8


class _Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Losses(_Config):
    """The weight of each term; 0 turns it off."""

    label: NonNegativeFloat = 1
    concept: NonNegativeFloat = 1
    saliency: NonNegativeFloat = 5
    """Weighs equation 3 divided by the number of patches, so that one value suits every grid."""
    contrast: NonNegativeFloat = 1
    margin: NonNegativeFloat = 1


class Schedule(_Config):
    """Adam, at a rate that rises over the warm-up and then stays. A recipe without a loss takes no step."""

    steps: NonNegativeInt = 5000
    epochs: NonNegativeFloat = 0
    """More steps are taken if the source is too large for this many passes."""
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 32
    """Images a step over all processes, not counting their views."""
    learning_rate: PositiveFloat = 1e-4
    warmup_steps: NonNegativeInt = 1000
    weight_decay: NonNegativeFloat = 0
    head_rate: PositiveFloat = 1
    """The heads learn this many times as fast as the backbone."""
    averaged: Share = 0
    """The run's weights are the mean over this last share of the steps."""
    balanced: bool = False
    """Draw every class equally often."""


class Selection(_Config):
    """Concepts that matter: equations 1 and 2. A recipe without a loss keeps every concept that is ever visible."""

    steps: NonNegativeInt = 1000
    """Steps of the plain classifier whose saliency judges the concepts."""
    threshold: Share = 0.3


class Decision(_Config):
    """A class score from signatures: the weights of its parts, of its whole-picture centroid and of the class head."""

    concepts: NonNegativeFloat = 1
    centroid: NonNegativeFloat = 0.3
    head: NonNegativeFloat = 0
    temperature: PositiveFloat = 0.09
    """Of each locator's attention over the patches."""
    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Of the covariances that fit the locators and whiten the features. With 1, each signature is its own locator."""


class Recheck(_Config):
    """The safe correction's test-time augmentations of a doubted image, with their weights. The image's own is 1."""

    doubt: Share = 0.6
    """An image is doubted if its class has less than this share of its own and its best rival's confidence."""
    odds: Annotated[float, Field(ge=1)] = 1
    """A new class must be more than this many times as likely as the first."""
    mirrored: NonNegativeFloat = 0
    closer: NonNegativeFloat = 0
    """Mirrored, and at 11/8 of the size."""
    upside_down: Annotated[float, Field(ge=0, le=0.9)] = 0
    """This one is subtracted: it keeps the picture's style, but upsets its parts."""


class Masking(_Config):
    """Algorithm 1."""

    delta: Annotated[float, Field(ge=0, le=2)] = 0.1
    rounds: Annotated[int, Field(ge=0, le=100)] = 10
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The class saliency from which a region is suppressed."""


class Recipe(_Config):
    """A complete config. The defaults are what the paper states, and no more."""

    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$", max_length=64)] = "custom"
    backbone: str = "resnet18"
    pretrained: bool = True
    frozen: bool = False
    """Keep the backbone as it is, and learn from its cached features."""
    linear_probe: bool = False
    """Fit the class head by logistic regression, tuned on the source by cross-validation."""
    fixed_statistics: bool = False
    """Keep the pretrained statistics of batch normalisation while the weights train."""
    image_size: Annotated[int, Field(ge=28, le=1036)] = 224
    views: tuple[TrainingView, ...] = ("quantise", "blur", "canny")
    """Each image is also seen in one of these, which is its positive in equation 5. A repeated one is likelier."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    images_per_class: Annotated[int, Field(ge=1)] | None = None
    """Train on at most this many images of a class in each source. The seed picks them."""
    drawings: Annotated[float, Field(ge=0, le=0.9)] = 0
    """The share of a class's training that comes from the set's drawings, if every class has some."""
    share_concepts: bool = True
    """Whether all classes' concepts of one name are one to the concept head. Those of a family always are."""
    losses: Losses = Losses()
    schedule: Schedule = Schedule()
    selection: Selection = Selection()
    decision: Decision | None = None
    """Without one, the class head decides alone."""
    recheck: Recheck = Recheck()
    masking: Masking = Masking()

    _upgraded = model_validator(mode="before")(upgrade_recipe)

    @property
    def trains(self) -> bool:
        """Whether any loss is on, so that there are steps to take."""
        return self.losses.label + self.losses.concept + self.losses.saliency + self.losses.contrast > 0

    @property
    def heads(self) -> bool:
        """Whether anything fits a head. Otherwise the network has none."""
        return self.trains or self.linear_probe

    @property
    def uses_concepts(self) -> bool:
        """False for a plain classifier."""
        decides = self.decision is not None and self.decision.concepts > 0
        return decides or self.losses.concept + self.losses.saliency + self.losses.contrast > 0

    def edited(self, /, **changes: Any) -> Self:
        """A checked copy. A dict changes only the members it names: `edited(losses={"contrast": 0})`.

        A changed recipe must not pass for a built-in one in a table or a card, so `paper` becomes `paper-edited`.
        """
        changed = self._with(**changes)
        honest = changed == self or RECIPES.get(changed.name, changed) == changed
        return changed if honest else changed._with(name=f"{changed.name}-edited")

    def as_stored(self) -> Self:
        """The recipe as a run or a result records it, with no local path."""
        return self._with(backbone=public_name(self.backbone))

    def _with(self, /, **changes: Any) -> Self:
        settings = self.model_dump()
        for key, value in changes.items():
            merge = isinstance(value, dict) and isinstance(settings.get(key), dict)
            settings[key] = settings[key] | value if merge else value
        try:
            edited = self.model_validate(settings)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            raise TideError(f"The recipe has settings to correct:{listed(faults)}") from error
        if edited.losses.contrast and not edited.views:
            raise TideError("The contrastive loss needs positives. Name some `views`, or set `losses.contrast` to 0.")
        if not edited.heads and (edited.decision is None or edited.decision.head):
            raise TideError("Nothing fits the class head that this recipe decides by. Set `losses.label` to 1.")
        return edited

    def __str__(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False).rstrip()


_PAPER = Recipe(
    name="paper",
    fixed_statistics=True,
    views=("canny", "canny", "ink", "ink", "quantise", "blur"),
    schedule=Schedule(head_rate=20, averaged=0.5, balanced=True),
    decision=Decision(concepts=0, centroid=0, head=1, temperature=0.1, shrinkage=1),
    recheck=Recheck(doubt=0.95, odds=1.5, mirrored=1, upside_down=0.6),
)
_PLAIN = {"losses": {"concept": 0, "saliency": 0, "contrast": 0}, "decision": None, "recheck": Recheck()}
_FROZEN = Recipe()._with(
    name="frozen",
    backbone=DEFAULT_BACKBONE,
    frozen=True,
    views=(),
    share_concepts=False,
    losses={"label": 0, "concept": 0, "saliency": 0, "contrast": 0},
    images_per_class=100,
    drawings=0.33,
    schedule={"steps": 200, "epochs": 3, "learning_rate": 1e-3, "warmup_steps": 20},
    selection={"steps": 50, "threshold": 0},
    decision=Decision(),
    recheck={"doubt": 0.55, "closer": 1},
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        _FROZEN,
        _FROZEN._with(name="probe", linear_probe=True, drawings=0, **_PLAIN),
        _PAPER,
        _PAPER._with(name="paper-drawings", drawings=0.33),
        _PAPER._with(name="erm", views=(), **_PLAIN),
        _PAPER._with(name="erm-aug", **_PLAIN),
        _PAPER._with(name="paper-k", views=(), losses={"saliency": 0, "contrast": 0}),
        _PAPER._with(name="paper-k-csa", views=(), losses={"contrast": 0}),
        _PAPER._with(name="paper-k-lcc", losses={"saliency": 0}),
    )
}


def recipe(
    recipe: str | Path | Recipe = "frozen",
    *,
    backbone: str | None = None,
    steps: int | None = None,
    image_size: int | None = None,
) -> Recipe:
    """A named recipe, or the one in a YAML or JSON file. `steps` scales the warm-up and the selection with it."""
    if isinstance(recipe, Recipe):
        chosen = recipe
        # The three options below keep a built-in name, since every result states them. No other change does.
        if (known := RECIPES.get(chosen.name)) and _without_options(chosen) != _without_options(known):
            chosen = chosen._with(name=f"{chosen.name}-edited")
    else:
        chosen = RECIPES[recipe] if isinstance(recipe, str) and recipe in RECIPES else _read(Path(recipe))
    size = chosen.image_size if image_size is None else image_size
    chosen = chosen._with(backbone=backbone or chosen.backbone, image_size=size)
    if steps is None or not chosen.trains:
        return chosen
    scale = max(steps, 0) / max(chosen.schedule.steps, 1)
    return chosen._with(
        schedule={"steps": steps, "epochs": 0, "warmup_steps": round(chosen.schedule.warmup_steps * scale)},
        selection={"steps": round(chosen.selection.steps * scale)},
    )


def _without_options(recipe: Recipe) -> Recipe:
    schedule = {"steps": 0, "epochs": 0, "warmup_steps": 0}
    return recipe._with(backbone="", image_size=224, schedule=schedule, selection={"steps": 0})


def _read(path: Path) -> Recipe:
    """A file changes the recipe that it `extends`, or else the one of its `name`, or else the default."""
    if not path.is_file():
        raise TideError(f"{str(path)!r} is no recipe{nearest(path.name, RECIPES)} or file. Use: {', '.join(RECIPES)}.")
    try:
        _check_limits(path)
        settings = yaml.safe_load(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise TideError(f"{path} is not YAML or JSON: {error}") from error
    if not isinstance(settings, dict):
        raise TideError(f"{path} must hold settings by name. `tide-train recipe` prints a file to start from.")
    name = str(settings.get("name"))
    base = str(settings.pop("extends", name if name in RECIPES else "frozen"))
    if base not in RECIPES:
        raise TideError(f"{path} extends {base!r}, which is no recipe. Use: {', '.join(RECIPES)}.")
    return RECIPES[base].edited(**{str(key): value for key, value in settings.items()})


def _check_limits(path: Path) -> None:
    """Refuse a file whose loading could exhaust the stack or the memory."""
    cure = "`tide-train recipe` prints a file to start from."
    if path.stat().st_size > _MOST_BYTES:
        raise TideError(f"{path} is larger than the limit of {_MOST_BYTES:,} bytes. {cure}")
    depth = aliases = 0
    for event in yaml.parse(path.read_bytes()):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > _MOST_DEPTH or aliases > _MOST_ALIASES:
            raise TideError(f"{path} is past the limit of {_MOST_DEPTH} levels or {_MOST_ALIASES} aliases. {cure}")
