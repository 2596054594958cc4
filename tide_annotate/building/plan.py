"""Decide everything about a build that comes before the transfer."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version

from tide_annotate.building.groups import Group, make_group
from tide_annotate.building.request import Request
from tide_annotate.building.saved import check_nothing_is_lost
from tide_annotate.building.sources import Sources, choose_sources, nothing_to_go_on
from tide_annotate.building.survey import Item, Survey, survey
from tide_annotate.building.workers import Workers
from tide_annotate.exemplars import Generated
from tide_annotate.vocabulary.choose import marked_lists
from tide_annotate.vocabulary.families import first_classes
from tide_annotate.vocabulary.files import concept_list
from tide_schema.format import ConceptList, Exemplar, Provenance, Stage


@dataclass(frozen=True)
class Plan:
    """All that the set will hold but its maps, and the groups that give those.

    `faults` says, by class, why generated exemplars are missing. A build that stops after the exemplars has no groups,
    and `failure` says why if the user did not ask for that.
    """

    classes: list[ConceptList]
    exemplars: list[Exemplar]
    provenance: Provenance
    survey: Survey
    groups: list[Group]
    faults: dict[str, str]
    failure: str | None = None
    save_every: int = 1


def make_plan(request: Request, workers: Workers) -> Plan:
    """Gather concepts and exemplars, read the images, and divide them into groups. What can fail soon comes first."""
    sources = choose_sources(request, workers)
    if not sources.inputs.lists:
        raise nothing_to_go_on(request, sources.faults)
    images, transfer, save_every = Survey({}, []), {}, 1
    if not request.exemplars_only:
        features, matcher = request.transfer(workers)
        features.check()
        transfer, save_every = {"features": features.stage, "matcher": matcher.stage}, features.save_every
        images = survey(request.listing, request.domains, request.limit)
        if not request.overwrite:
            check_nothing_is_lost(request.out, images)
    return replace(complete_plan(request, sources, sources.generator.run(), images, transfer), save_every=save_every)


def complete_plan(
    request: Request, sources: Sources, generated: Generated, images: Survey, transfer: Mapping[str, Stage] = {}
) -> Plan:
    """The plan for `images`, once the exemplars are generated. `transfer` has the stages of features and matcher."""
    given = sources.inputs
    lists, faults = dict(given.lists), sources.faults | generated.faults
    for label in sorted({label for label, _ in generated.unsuited}):
        domains = ", ".join(sorted(domain for other, domain in generated.unsuited if other == label))
        faults[label] = (
            f"its images in {domains} do not look like the drawings for {lists[label].phrase!r}; to use those anyway, "
            "write them out with `tide-annotate draw` and give them to --marks"
        )
        if lists[label].source.name == "library" and all(e.label != label for e in generated.exemplars):
            del lists[label]
    lists = marked_lists(given.exemplars) | lists
    given = replace(given, lists=lists)
    for label, agreement in generated.agreement.items():
        lists[label] = lists[label].model_copy(update={"agreement": agreement})

    unreadable = {entry.key for entry in images.skipped}
    labels = sorted({file.label for file in request.listing.files if file.key not in unreadable})
    classes = {label: lists.get(label) or concept_list(label, [], Stage(name="none")) for label in labels}
    found = (exemplar for exemplar in [*generated.exemplars, *given.exemplars] if exemplar.label in classes)
    if not (exemplars := sorted(found, key=lambda exemplar: exemplar.label)):
        raise nothing_to_go_on(request, faults)
    stages = [*generated.stages, *given.stages]
    provenance = Provenance(tool=f"tide-annotate {version('tide-dg')}", quality=request.quality, exemplars=stages)
    if generated.failure or request.exemplars_only:
        return Plan(list(classes.values()), exemplars, provenance, Survey({}, []), [], faults, generated.failure)

    provenance = provenance.model_copy(update=transfer)
    groups = _groups(classes, images, exemplars, generated, provenance)
    return Plan(list(classes.values()), exemplars, provenance, images, groups, faults)


def _groups(
    classes: dict[str, ConceptList],
    images: Survey,
    exemplars: list[Exemplar],
    generated: Generated,
    provenance: Provenance,
) -> list[Group]:
    """One group for each domain of each family, or class that has none."""
    first, drawn = first_classes(classes), set(generated.exemplars)
    serving, items = defaultdict[str, list[Exemplar]](list), defaultdict[tuple[str, str], list[Item]](list)
    for exemplar in exemplars:
        if exemplar.marks or exemplar.absent:
            serving[first[exemplar.label]].append(exemplar)
    for (label, domain), of_class in images.groups.items():
        items[first[label], domain] += of_class
    groups = []
    for label, domain in sorted(items):
        suited = [e for e in serving[label] if e not in drawn or (e.label, domain) not in generated.unsuited]
        groups.append(make_group(classes[label], domain, items[label, domain], suited, provenance))
    return groups
