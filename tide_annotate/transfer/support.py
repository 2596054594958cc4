"""Turn exemplars into a matcher's support images."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import ImageOps

from tide_annotate.transfer.interface import Embedded, Features, Support, working_picture
from tide_schema.format import Exemplar


class SupportImages:
    """Embeds the exemplars of one class, each picture once. `embedded` holds them by hash, as they are."""

    def __init__(self, features: Features, phrase: str, mirrors: bool) -> None:
        self._features, self._phrase, self._mirrors = features, phrase, mirrors
        self.embedded: dict[str, Embedded] = {}
        self._mirrored: dict[str, Embedded] = {}

    def of(self, exemplars: Sequence[Exemplar]) -> list[Support]:
        """The exemplars, followed by their mirror images if those are wanted."""
        fresh = {e.sha256: working_picture(e.picture or b"") for e in exemplars if e.sha256 not in self.embedded}
        self.embedded |= zip(fresh, self._features.describe(list(fresh.values()), self._phrase), strict=True)
        supports = [Support(self.embedded[e.sha256], e.marks, e.absent, e.source == "generated") for e in exemplars]
        if self._mirrors:
            mirrored = self._features.describe(list(map(ImageOps.mirror, fresh.values())), self._phrase)
            self._mirrored |= zip(fresh, mirrored, strict=True)
            for exemplar, support in zip(exemplars, supports.copy(), strict=True):
                marks = {c: replace(mark, mask=mark.mask[:, ::-1].copy()) for c, mark in exemplar.marks.items()}
                supports.append(replace(support, image=self._mirrored[exemplar.sha256], marks=marks))
        return supports
