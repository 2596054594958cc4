import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

from tide_schema import sample


@pytest.fixture(scope="module")
def drawn():
    return {
        (domain, label, index): sample.draw(domain, label, index)
        for domain in sample.DOMAINS
        for label in sample.CONCEPTS
        for index in range(sample.IMAGES_PER_CLASS)
    }


def test_every_picture_is_different_and_has_disjoint_masks(drawn):
    assert len({picture.tobytes() for picture, _ in drawn.values()}) == 96
    for (_, label, _), (picture, masks) in drawn.items():
        assert (picture.mode, picture.size) == ("RGB", (224, 224))
        assert tuple(masks) == sample.CONCEPTS[label]
        stack = np.stack(list(masks.values()))
        assert (stack.dtype, stack.shape) == (bool, (3, 224, 224))
        assert stack.sum(axis=0).max() == 1


def test_a_part_is_missing_now_and_then_and_otherwise_covers_several_patches(drawn):
    for (_, _, index), (_, masks) in drawn.items():
        areas = [mask.sum() for mask in masks.values()]
        assert areas.count(0) == (index in (3, 7))
        assert min(area for area in areas if area) > 3 * 14 * 14


def test_masks_follow_the_drawn_outlines(drawn):
    for label in sample.CONCEPTS:
        picture, masks = drawn["cartoon", label, 0]
        dark = np.asarray(picture).max(axis=2) < 150
        for mask in masks.values():
            edge = mask & ~(np.roll(mask, 1, 0) & np.roll(mask, -1, 0) & np.roll(mask, 1, 1) & np.roll(mask, -1, 1))
            assert dark[edge].mean() > 0.8


def test_colour_does_not_give_the_part_away():
    colours, parts = [], []
    for label, concepts in sample.CONCEPTS.items():
        for index in range(0, 40, 2):
            picture, masks = sample.draw("cartoon", label, index)
            colours += [np.median(np.asarray(picture)[masks[concept]], axis=0) for concept in concepts]
            parts += [f"{label}/{concept}" for concept in concepts]
    distance = np.linalg.norm(np.array(colours)[:, None] - colours, axis=2)
    np.fill_diagonal(distance, np.inf)
    assert np.mean(np.array(parts)[distance.argmin(axis=1)] == parts) < 0.2  # Chance is 1 in 12.


def test_another_process_draws_the_same(drawn):
    code = (
        "import hashlib; from tide_schema import sample;"
        "print(hashlib.sha256(sample.draw('shaded', 'house', 3)[0].tobytes()).hexdigest())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"})
    assert output.decode().strip() == hashlib.sha256(drawn["shaded", "house", 3][0].tobytes()).hexdigest()


def test_keys():
    assert sample.key("sketch", "fish", 7) == "sketch/fish/007.png"
