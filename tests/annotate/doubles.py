"""A transfer stage with no model, and marks as LabelMe saves them, for tests of the builder."""

import json

import numpy as np
import torch

from tests.sets import sample_truth
from tide_annotate.transfer import presets
from tide_annotate.transfer.hybrid import Hybrid
from tide_annotate.transfer.interface import Embedded
from tide_schema import open_set
from tide_schema.format.metadata import Stage


class ColourFeatures:
    """Each patch's pixels."""

    stage = Stage(name="colours")
    save_every = 32

    def check(self):
        pass

    def __init__(self):
        self.described = []

    def describe(self, pictures, phrase):
        self.described += [phrase] * len(pictures)
        patches = (np.array(p.resize((32, 32))).reshape(8, 4, 8, 12).swapaxes(1, 2).reshape(8, 8, 48) for p in pictures)
        return [Embedded(p, torch.from_numpy(grid) / 255 - 0.45) for p, grid in zip(pictures, patches, strict=True)]


def use_colour_features(patch=setattr):
    features = ColourFeatures()
    patch(presets, "choose", lambda *_: (features, Hybrid(sample_size=2, base_steps=10, steps_per_support=1)))
    return features.described


def shape(label, points, kind="polygon", **more):
    return {"label": label, "points": points, "shape_type": kind, **more}


def save_labelme(path, shapes, image, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"shapes": shapes, "imagePath": str(image), **more}))
    return path


def mark_sample_image(folder, key, only=None):
    """A LabelMe file in `folder` with a box around each true part of a sample image."""
    boxes = {name: np.argwhere(mask)[:, ::-1] for name, mask in sample_truth(key).items() if mask.any()}
    shapes = [
        shape(name, [xy.min(0).tolist(), xy.max(0).tolist()], "rectangle")
        for name, xy in boxes.items()
        if only is None or name in only
    ]
    return save_labelme((folder / key).with_suffix(".json"), shapes, key)


def rows(annotations):
    """A set's maps and confidences by key."""
    found = open_set(annotations)
    return {
        a.image.key: (a.concepts, a.masks.tobytes(), a.confidence.tolist())
        for domain in found.domains
        for a in found.domain(domain)
    }
