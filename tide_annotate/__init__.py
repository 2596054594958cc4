"""Give an image dataset per-class part concepts, exemplars and binary maps."""

from typing import TYPE_CHECKING

from tide_schema.runtime import lazy_exports

if TYPE_CHECKING:
    from tide_annotate.building.build import build
    from tide_annotate.building.part_finder import PartFinder
    from tide_annotate.drawings.draw import draw
    from tide_annotate.marking.mark import mark
    from tide_annotate.review.show import show
    from tide_annotate.review.suggest import suggest
    from tide_annotate.scoring.score import score
    from tide_annotate.sharing.diff import diff
    from tide_annotate.sharing.export import export
    from tide_annotate.sharing.push import push
    from tide_annotate.vocabulary.concepts import concepts
    from tide_schema.format import validate
else:
    __getattr__ = lazy_exports(
        {
            "PartFinder": "tide_annotate.building.part_finder",
            "build": "tide_annotate.building.build",
            "concepts": "tide_annotate.vocabulary.concepts",
            "diff": "tide_annotate.sharing.diff",
            "draw": "tide_annotate.drawings.draw",
            "export": "tide_annotate.sharing.export",
            "mark": "tide_annotate.marking.mark",
            "push": "tide_annotate.sharing.push",
            "score": "tide_annotate.scoring.score",
            "show": "tide_annotate.review.show",
            "suggest": "tide_annotate.review.suggest",
            "validate": "tide_schema.format.validation",
        }
    )

__all__ = [
    "PartFinder",
    "build",
    "concepts",
    "diff",
    "draw",
    "export",
    "mark",
    "push",
    "score",
    "show",
    "suggest",
    "validate",
]
