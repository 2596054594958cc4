"""A matcher that is fitted once, kept in a file and applied to single pictures."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from tide_annotate.building.annotate import fit_group
from tide_annotate.building.groups import make_group
from tide_annotate.transfer import presets
from tide_annotate.transfer.interface import Features, Matcher, working_picture
from tide_annotate.transfer.model import PartModel
from tide_annotate.transfer.support import SupportImages
from tide_schema.errors import TideError
from tide_schema.format import AnnotationSet, open_set
from tide_schema.images import exemplar_pictures, find_images, load_picture
from tide_schema.names import lookup
from tide_schema.runtime import write_file
from tide_vision import choose_device

_FORMAT = 1


@dataclass(frozen=True)
class FoundPart:
    """mask: (height, width) bool, at the upright picture's size; empty if the part is not visible.

    confidence: in [0, 1], how far to trust the mask, empty or not.
    """

    mask: np.ndarray
    confidence: float


class PartFinder:
    """Finds the parts of one class or family in new pictures.

    finder = PartFinder.fit("cars-annotations", "car")
    finder.save("car.safetensors")
    parts = PartFinder.load("car.safetensors")(Image.open("new.jpg"))
    parts["wheel"].mask, parts["wheel"].confidence
    """

    def __init__(
        self, concepts: Sequence[str], model: PartModel, features: Features, quality: str, backbone: str | None
    ) -> None:
        self.concepts = tuple(concepts)
        self._model, self._features, self._quality, self._backbone = model, features, quality, backbone

    @classmethod
    def fit(
        cls,
        annotations: str | Path | AnnotationSet,
        label: str,
        *,
        domain: str | None = None,
        data: str | Path | None = None,
        quality: str = "best",
        backbone: str | None = None,
        device: str | None = None,
    ) -> Self:
        """Learn from a set's exemplars of the class `label`, and from its images in `domain`, as `build` does.

        domain: needed only if the set has several. data: the dataset's folder, if it has moved.
        quality: "fast" or "best". backbone: a ViT, by default DINOv2-S.
        """
        features, matcher = _preset(quality, choose_device(device), backbone)
        annotations = open_set(annotations)
        classes = {entry.name: entry for entry in annotations.classes}
        if (name := lookup(label, classes)) is None:
            raise TideError(f"The set has no class {label!r}. It has: {', '.join(classes)}.")
        if domain is None and len(annotations.domains) > 1:
            raise TideError(f"Name the domain to learn from. The set has: {', '.join(annotations.domains)}.")
        entry, domain = classes[name], domain or next(iter(annotations.domains), None)
        family = {name} | {other.name for other in classes.values() if entry.family and other.family == entry.family}
        records = [record for record in annotations.domain(domain).images if record.label in family] if domain else []
        items = list(zip(find_images(annotations, records, data), records, strict=True)) if records else []
        pictured = zip(annotations.exemplars, exemplar_pictures(annotations, data), strict=True)
        exemplars = [replace(exemplar, picture=picture) for exemplar, picture in pictured if exemplar.label in family]
        domain = annotations.domain_entry(domain).name if domain else ""
        group = make_group(entry, domain, items, exemplars, annotations.manifest.provenance)
        if not group.concepts:
            raise TideError(f"The set has no marks that can serve {name!r}. Build it with marks or drawings of it.")
        if missing := [exemplar.key for exemplar in group.exemplars if exemplar.picture is None]:
            raise TideError(f"The exemplar {missing[0]} is neither in the set nor in its dataset. Pass data=FOLDER.")
        supports = SupportImages(features, entry.phrase, matcher.mirrors)
        model = cast(PartModel, fit_group(features, matcher, group, supports, {}))
        return cls(group.concepts, model, features, quality, backbone)

    def __call__(self, picture: Image.Image) -> dict[str, FoundPart]:
        """Every concept's map in a picture of any size."""
        # It is read as a dataset's file would be: turned upright, in 8 bits, with transparency on white.
        mode = picture.mode if picture.mode[0] in "IF" else "RGBA" if picture.has_transparency_data else "RGB"
        ImageOps.exif_transpose(picture).convert(mode).save(file := io.BytesIO(), "TIFF", compression="raw")
        size = load_picture(file.getvalue()).size
        [match] = self._model(self._features.describe([working_picture(file.getvalue())], ""))
        return {
            concept: FoundPart(np.array(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST)), float(trust))
            for concept, mask, trust in zip(self.concepts, match.masks, match.confidence, strict=True)
        }

    def save(self, path: str | Path) -> None:
        """Write a safetensors file of about 1 MB. It holds no picture, and names the backbone instead of holding it."""
        about = {"format": _FORMAT, "concepts": self.concepts, "quality": self._quality, "backbone": self._backbone}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in vars(self._model).items()}
        write_file(Path(path), save(tensors, {"part_finder": json.dumps(about)}))

    @classmethod
    def load(cls, path: str | Path, device: str | None = None) -> Self:
        """Read what `save` wrote."""
        where = choose_device(device)
        try:
            with safe_open(path, "pt") as file:
                about = json.loads(file.metadata()["part_finder"])
                if about["format"] != _FORMAT:
                    raise TideError(f"{path} was saved by another version of TIDE. Fit it again from its set.")
                model = PartModel(**{name: file.get_tensor(name).to(where, copy=True) for name in file.keys()})  # noqa: SIM118
            concepts, quality, backbone = about["concepts"], about["quality"], about["backbone"]
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise TideError(f"{path} is missing, damaged or not a file that PartFinder.save wrote.") from error
        return cls(concepts, model, _preset(quality, where, backbone)[0], quality, backbone)


def _preset(quality: str, device: torch.device, backbone: str | None) -> tuple[Features, Matcher]:
    if quality not in ("fast", "best"):
        raise TideError(f"The quality must be 'fast' or 'best', not {quality!r}.")
    return presets.choose(quality, device, backbone)
