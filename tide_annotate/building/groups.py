"""A build's unit of work: the images of one class or family in one domain, with the exemplars that may serve them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, zip_longest

from tide_annotate.building.survey import Item
from tide_schema.format import ConceptList, Exemplar, Provenance, json_id

MAX_SUPPORT = 100
"""The most exemplars that the matcher of one class and domain learns from."""


@dataclass(frozen=True)
class Group:
    """`exemplars` are those that the matcher learns from, and `marked` those that are images of the group, by hash.

    A family's `label` is its first class. `concepts` are those that `exemplars` mark, and `borrowed` those that only
    other domains' do. `spare` counts the exemplars past `MAX_SUPPORT`. `digest` covers everything that shapes the
    maps, so work saved under it can be reused.
    """

    label: str
    domain: str
    phrase: str
    items: list[Item]
    exemplars: list[Exemplar]
    marked: dict[str, Exemplar]
    concepts: tuple[str, ...]
    borrowed: list[str]
    spare: int
    digest: str

    @property
    def labels(self) -> list[str]:
        """The classes of its images."""
        return sorted({record.label for _, record in self.items})

    @cached_property
    def rivals(self) -> dict[str, list[str]]:
        """For each concept, those that cannot lie in the same place."""
        from tide_annotate.transfer.targets import find_rivals

        rows = find_rivals(self.concepts, (exemplar.marks for exemplar in self.exemplars)).tolist()
        return {concept: list(compress(self.concepts, row)) for concept, row in zip(self.concepts, rows, strict=True)}

    def sample(self, size: int) -> list[Item]:
        """The images that the matcher learns from: a fixed random choice, outside any test split."""
        return sorted((item for item in self.items if item[1].split != "test"), key=lambda item: item[1].sha256)[:size]


Task = tuple[Group, range]
"""A batch of a group's rows."""


def make_group(
    entry: ConceptList, domain: str, items: list[Item], exemplars: Sequence[Exemplar], provenance: Provenance
) -> Group:
    """Decide which of a class's exemplars may serve its images in a domain. Nothing else decides that.

    The domain's own exemplars serve, and so do those of no domain: drawings and the user's own pictures. Another
    domain's serve only for a concept that these lack. A marked test image serves only a domain of test images.
    """
    only_tests = all(record.split == "test" for _, record in items)
    allowed = [exemplar for exemplar in exemplars if only_tests or not on_test_image(exemplar)]
    own = [exemplar for exemplar in allowed if exemplar.domain in (None, domain)]
    lacking = set(entry.concepts).difference(*(exemplar.marks for exemplar in own))
    lent = [
        replace(exemplar, marks=marks, absent=())
        for exemplar in allowed
        if (marks := {concept: mark for concept, mark in exemplar.marks.items() if concept in lacking})
    ]
    borrowed = [concept for concept in entry.concepts if any(concept in exemplar.marks for exemplar in lent)]
    concepts = tuple(concept for concept in entry.concepts if concept not in lacking or concept in borrowed)
    support = _at_most(own + lent, concepts)
    here = [exemplar for exemplar in exemplars if exemplar.domain == domain]
    digest = json_id(
        [
            provenance.model_dump(mode="json", include={"tool", "features", "matcher"}),
            [entry.phrase, concepts],
            [exemplar.content_id for exemplar in support + here],
            "\n".join(f"{record.sha256} {record.key}" for _, record in items),
        ]
    )
    marked, spare = {exemplar.sha256: exemplar for exemplar in here}, len(own + lent) - len(support)
    return Group(entry.name, domain, entry.phrase, items, support, marked, concepts, borrowed, spare, digest)


def on_test_image(exemplar: Exemplar) -> bool:
    """Whether an exemplar is an image of a dataset's test split, as its key shows."""
    return exemplar.source == "dataset" and exemplar.key.split("/")[-3:-2] == ["test"]


def _at_most(exemplars: list[Exemplar], concepts: Sequence[str]) -> list[Exemplar]:
    """No more than `MAX_SUPPORT` exemplars, taken for each concept in turn so that a rare one keeps its marks."""
    marking = ([exemplar for exemplar in exemplars if concept in exemplar.marks] for concept in concepts)
    turns = zip_longest(*marking, [exemplar for exemplar in exemplars if exemplar.absent])
    chosen = set(list(dict.fromkeys(filter(None, chain(*turns))))[:MAX_SUPPORT])
    return [exemplar for exemplar in exemplars if exemplar in chosen]
