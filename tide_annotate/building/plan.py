"""Decide everything about a build that comes before the transfer."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from tide_annotate.building.groups import Group, make_group
from tide_annotate.building.inputs import Inputs, gather_inputs
from tide_annotate.building.survey import Survey, survey
from tide_annotate.building.workers import Workers
from tide_annotate.diffusion.kept import replaced_sets
from tide_annotate.vocabulary.files import concept_list
from tide_annotate.vocabulary.language_model import SOURCE, answered_by, ask
from tide_schema.errors import TideError, listed
from tide_schema.format import ConceptList, Exemplar, Provenance, Stage, open_set
from tide_schema.images import Listing
from tide_schema.names import lookup, nearest
from tide_schema.runtime import log

if TYPE_CHECKING:
    from tide_annotate.diffusion.generate import Generator
    from tide_annotate.transfer.interface import Features, Matcher

QUALITIES = ("fast", "best", "paper")
FEATURES = ("dinov2", "dift")
CANDIDATES = 4
MAX_CANDIDATES = 32
MAX_STEPS = 500


@dataclass(frozen=True)
class Request:
    """The arguments of `build`, checked."""

    listing: Listing
    out: Path
    domains: list[str]
    limit: int | None
    concepts: Path | None
    marks: list[Path]
    exemplars_from: str | Path | None
    features: str | None
    quality: str
    language_model: str | None
    diffusion_model: str | Path | None
    candidates: int | None
    steps: int
    exemplars_only: bool
    redraw: list[str]
    device: str | None

    def __post_init__(self) -> None:
        if self.quality not in QUALITIES:
            raise TideError(f"--quality is one of {', '.join(QUALITIES)}, not {self.quality!r}.")
        if self.features not in (None, *FEATURES):
            raise TideError(f"--features is one of {', '.join(FEATURES)}, not {self.features!r}.")
        if self.candidates is not None and not 1 <= self.candidates <= MAX_CANDIDATES:
            raise TideError(f"--candidates is from 1 to {MAX_CANDIDATES}, not {self.candidates}.")
        if not 1 <= self.steps <= MAX_STEPS:
            raise TideError(f"--steps is from 1 to {MAX_STEPS}, not {self.steps}.")

    def transfer(self, workers: Workers) -> tuple["Features", "Matcher"]:
        """The features and the matcher, with no weights loaded yet."""
        # Imported late, so that a mistake in the input is reported without waiting for torch.
        from tide_annotate.diffusion.dift import Dift
        from tide_annotate.transfer.presets import choose

        features, matcher = choose(self.quality, self.features, device := workers.device(self.device))
        return Dift(device, self.diffusion_model) if isinstance(features, Dift) else features, matcher


@dataclass(frozen=True)
class Plan:
    """All that the set will hold but its maps, and the groups that give those.

    A build that stops after the exemplars has no groups. `failure` says why, if the user did not ask for that.
    """

    classes: list[ConceptList]
    exemplars: list[Exemplar]
    provenance: Provenance
    survey: Survey
    groups: list[Group]
    failure: str | None = None


def make_plan(request: Request, workers: Workers) -> Plan:
    """Gather concepts and exemplars, read the images, and divide them into groups. What can fail soon comes first."""
    listing = request.listing
    inputs, may_draw = _inputs(request)
    generator = _generator(request, inputs, may_draw, workers)
    if not (generator or inputs.exemplars):
        raise TideError(f"There are no exemplars. {_marking_route(listing)}")
    provenance = Provenance(tool=f"tide-annotate {version('tide-dg')}", quality=request.quality)
    images, transfer = Survey({}, []), {}
    if not request.exemplars_only:
        features, matcher = request.transfer(workers)
        if checkpoint := getattr(features, "checkpoint", None):
            checkpoint.check()
        transfer = {"features": features.stage, "matcher": matcher.stage}
        images = survey(listing, request.domains, request.limit)

    unreadable = {entry.key for entry in images.skipped}
    labels = sorted({file.label for file in listing.files if file.key not in unreadable})
    classes = {label: inputs.lists.get(label) or concept_list(label, [], Stage(name="none")) for label in labels}
    stages, found, failure = inputs.stages, inputs.exemplars, None
    if generator:
        generated = generator.run()
        stages, found = [generated.stage, *stages], [*generated.exemplars, *found]
        for label in generated.agreement.keys() & classes.keys():
            classes[label] = classes[label].model_copy(update={"agreement": generated.agreement[label]})
        failure = _failure(request, classes.values(), found)
    provenance = provenance.model_copy(update={"exemplars": stages})
    kept = sorted((exemplar for exemplar in found if exemplar.label in classes), key=lambda exemplar: exemplar.label)
    if failure or request.exemplars_only:
        return Plan(list(classes.values()), kept, provenance, Survey({}, []), [], failure)

    provenance = provenance.model_copy(update=transfer)
    guiding = defaultdict(list)
    for exemplar in kept:
        if exemplar.marks:
            guiding[exemplar.label].append(exemplar)
    groups = [
        make_group(classes[label], domain, items, guiding[label], provenance)
        for (label, domain), items in images.groups.items()
    ]
    return Plan(list(classes.values()), kept, provenance, images, groups)


def _inputs(request: Request) -> tuple[Inputs, bool]:
    """The concept lists and the given exemplars, and whether diffusion is the source of any others."""
    earlier = open_set(request.exemplars_from) if request.exemplars_from else None
    inputs = gather_inputs(request.listing, request.concepts, request.marks, earlier)
    if request.quality == "paper" and not (earlier or request.marks):
        inputs = replace(inputs, exemplars=[], stages=[])
    if not (inputs.lists or earlier):
        inputs = replace(inputs, lists=_asked_lists(request))
    elif request.language_model:
        log.warning("--language-model is not used: the concepts come from a file, a set, marks or the bundled lists.")
    if request.marks and not (earlier or request.concepts):
        _check_no_list_is_lost(request, inputs)
    return inputs, not earlier and all(stage.name != "bundled" for stage in inputs.stages)


def _check_no_list_is_lost(request: Request, inputs: Inputs) -> None:
    """A first mark turns the language model off, which must not quietly cost the other classes their exemplars."""
    uncovered = set(request.listing.classes) - inputs.lists.keys()
    for replaced in replaced_sets(request.out) if uncovered else []:
        if lost := [e.name for e in replaced.classes if e.name in uncovered and e.source.name == SOURCE]:
            raise TideError(
                f"The set in {request.out} has a language model's concepts for classes that your marks do not cover, "
                f"and they would be lost with their exemplars:{listed(lost)}\nTo add the marks to that set, add "
                f"--exemplars-from {shlex.quote(replaced.ref)}. To use the marks alone, choose another --out."
            )


def _asked_lists(request: Request) -> dict[str, ConceptList]:
    """The language model's lists. Those in the set being replaced stand, since its exemplars were drawn for them."""
    entries = (entry for replaced in reversed(replaced_sets(request.out)) for entry in replaced.classes)
    lists = {entry.name: entry for entry in entries if answered_by(entry, request.language_model)}
    unconfigured = (
        f"There are no concepts or exemplars for this dataset. {_marking_route(request.listing)}\n"
        "Or, to have the exemplars drawn, name each class's parts in a YAML file for --concepts, or let a language "
        "model name them: set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server."
    )
    classes = request.listing.classes
    lists |= ask([label for label in classes if label not in lists], request.language_model, unconfigured).require_all()
    return {label: lists[label].model_copy(update={"agreement": {}}) for label in classes}


def _generator(request: Request, inputs: Inputs, may_draw: bool, workers: Workers) -> "Generator | None":
    """What draws the classes that have a concept with no mark, if diffusion is their source."""
    marked = defaultdict[str, set[str]](set)
    for exemplar in inputs.exemplars:
        marked[exemplar.label] |= exemplar.marks.keys()
    drawn = {label: entry for label, entry in inputs.lists.items() if may_draw and set(entry.concepts) - marked[label]}
    redraw = set()
    for name in request.redraw:
        if (label := lookup(name, drawn)) is None:
            raise TideError(f"--redraw {name}: this build draws no exemplars of such a class{nearest(name, drawn)}.")
        redraw.add(label)
    if not drawn:
        return None
    from tide_annotate.diffusion.generate import Generator

    return Generator(
        list(drawn.values()),
        marked,
        request.out,
        model=request.diffusion_model,
        candidates=request.candidates or (1 if request.quality == "paper" else CANDIDATES),
        steps=request.steps,
        redraw=redraw,
        device=workers.device(request.device),
        alternatives="To draw nothing, reuse a set's exemplars with --exemplars-from SET, or mark every concept. "
        + _marking_route(request.listing),
    )


def _failure(request: Request, classes: Iterable[ConceptList], exemplars: list[Exemplar]) -> str | None:
    """Why the transfer is not worth running, if it is not."""
    concepts = {(entry.name, concept) for entry in classes for concept in entry.concepts}
    failed = concepts - {(exemplar.label, concept) for exemplar in exemplars for concept in exemplar.marks}
    if 2 * len(failed) <= len(concepts):
        return None
    return (
        f"Most concepts failed: for {len(failed):,} of {len(concepts):,}, attention found nothing or the drawn "
        "exemplars disagree, so the transfer was not started. Try --redraw CLASS, more --candidates or larger parts "
        "in --concepts, or give these exemplars to --exemplars-from to go on with the rest. Marks are surer. "
        + _marking_route(request.listing)
    )


def _marking_route(listing: Listing) -> str:
    dataset = shlex.quote(str(listing.folder or listing.info.name))
    if listing.folder and listing.info.kind == "builtin":
        dataset = f"{listing.info.name} --data {dataset}"
    return (
        f"Run `tide-annotate suggest {dataset} --out to-mark`, mark the parts on those images in LabelMe, "
        "and build with `--marks to-mark`."
    )
