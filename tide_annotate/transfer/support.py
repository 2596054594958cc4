"""Turn exemplars into a matcher's support images."""

from collections.abc import Mapping, Sequence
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

    def embed(self, pictures: Mapping[str, bytes]) -> None:
        """Embed the new ones among some picture files, which are given by hash, and any mirror images with them."""
        fresh = {sha256: working_picture(data) for sha256, data in pictures.items() if sha256 not in self.embedded}
        mirrored = list(map(ImageOps.mirror, fresh.values())) if self._mirrors else []
        described = self._features.describe([*fresh.values(), *mirrored], self._phrase)
        self.embedded |= zip(fresh, described, strict=False)
        self._mirrored |= zip(fresh, described[len(fresh) :], strict=False)

    def of(self, exemplars: Sequence[Exemplar]) -> list[Support]:
        """The exemplars, followed by their mirror images if those are wanted."""
        self.embed({exemplar.sha256: exemplar.picture or b"" for exemplar in exemplars})
        supports = [Support(self.embedded[e.sha256], e.marks, e.absent, e.source == "generated") for e in exemplars]
        if self._mirrors:
            for exemplar, support in zip(exemplars, supports.copy(), strict=True):
                marks = {c: replace(mark, mask=mark.mask[:, ::-1].copy()) for c, mark in exemplar.marks.items()}
                supports.append(replace(support, image=self._mirrored[exemplar.sha256], marks=marks))
        return supports
