"""A build's unit of work: the images of one class in one domain, with the exemplars that may guide them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tide_annotate.building.survey import Item
from tide_schema.format import ConceptList, Exemplar, Provenance, json_id


@dataclass(frozen=True)
class Group:
    """`concepts` are those of the class that some exemplar marks, and `borrowed` those that other domains do.

    `digest` covers everything that shapes the maps, so work saved under it can be reused.
    """

    label: str
    domain: str
    phrase: str
    items: list[Item]
    exemplars: list[Exemplar]
    concepts: tuple[str, ...]
    borrowed: list[str]
    digest: str

    def sample(self, size: int) -> list[Item]:
        """The images that the matcher learns from: a fixed random choice, outside any test split."""
        return sorted((item for item in self.items if item[1].split != "test"), key=lambda item: item[1].sha256)[:size]


Task = tuple[Group, range]
"""A batch of a group's rows."""


def make_group(
    entry: ConceptList, domain: str, items: list[Item], exemplars: Sequence[Exemplar], provenance: Provenance
) -> Group:
    """Choose a class's exemplars for a domain: its own and those of no domain, and others only where these fail."""
    own = [exemplar for exemplar in exemplars if exemplar.domain in (None, domain)]
    lacking = set(entry.concepts).difference(*(exemplar.marks for exemplar in own))
    lent = [
        replace(exemplar, marks=marks)
        for exemplar in exemplars
        if (marks := {concept: mark for concept, mark in exemplar.marks.items() if concept in lacking})
    ]
    borrowed = [concept for concept in entry.concepts if any(concept in exemplar.marks for exemplar in lent)]
    concepts = tuple(concept for concept in entry.concepts if concept not in lacking or concept in borrowed)
    digest = json_id(
        [
            provenance.model_dump(mode="json", include={"tool", "features", "matcher"}),
            [entry.phrase, concepts],
            [exemplar.content_id for exemplar in own + lent],
            "\n".join(f"{record.sha256} {record.key}" for _, record in items),
        ]
    )
    return Group(entry.name, domain, entry.phrase, items, own + lent, concepts, borrowed, digest)
