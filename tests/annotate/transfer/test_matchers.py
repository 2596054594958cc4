"""What every matcher promises."""

import numpy as np
import pytest
import torch

from tests.annotate.transfer.scenes import CONCEPTS, guide, point, sample, scene
from tide_annotate.transfer.nearest import Nearest
from tide_annotate.transfer.ridge import Ridge
from tide_schema.format.records import MAP_SIZE, Mark

pytestmark = pytest.mark.parametrize("matcher", [Ridge(), Nearest()], ids=["ridge", "nearest"])


def assert_on_parts(match, truth, concepts):
    assert (match.masks.shape, match.masks.dtype) == ((len(concepts), MAP_SIZE, MAP_SIZE), bool)
    assert (match.confidence.shape, match.confidence.dtype) == ((len(concepts),), np.float32)
    assert ((match.confidence > 0) & (match.confidence <= 1)).all()
    for mask, concept in zip(match.masks, concepts, strict=True):
        assert mask.any() and truth[concept][mask].mean() > 0.8, concept


@pytest.mark.parametrize(("guides", "images"), [(1, 0), (1, 1), (3, 6)])
@pytest.mark.parametrize("concepts", [["tail", "head", "body"], ["body"]])
def test_maps_lie_on_their_parts(matcher, concepts, guides, images):
    view, truth = scene(50)
    match = matcher.fit(concepts, [guide(seed) for seed in range(guides)], sample(images))
    assert_on_parts(match([view])[0], truth, concepts)
    assert match([]) == []


@pytest.mark.parametrize(("shape", "channels"), [((9, 21), 16), ((48, 48), 1280)])
def test_any_grid_serves(matcher, shape, channels):
    view, truth = scene(50, shape=shape, channels=channels)
    match = matcher.fit(CONCEPTS, [guide(0, channels=channels)], sample(1, channels=channels))
    assert_on_parts(match([view])[0], truth, CONCEPTS)


@pytest.mark.parametrize("mark", [point, lambda mask: Mark(point(mask).mask)], ids=["points", "mask"])
def test_a_mark_smaller_than_a_patch_counts(matcher, mark):
    view, truth = scene(50)
    assert_on_parts(matcher.fit(CONCEPTS, [guide(0, mark=mark)], sample())([view])[0], truth, CONCEPTS)


def test_guides_may_each_mark_some_concepts_or_none(matcher):
    view, truth = scene(50)
    guides = [guide(0, ["head"]), guide(1, ["body", "tail"]), guide(2, [])]
    assert_on_parts(matcher.fit(CONCEPTS, guides, sample())([view])[0], truth, CONCEPTS)


def test_featureless_pictures_give_valid_confidences(matcher):
    blank = guide(0)
    blank.view.grid.fill_(1)
    confidence = matcher.fit(CONCEPTS, [blank], [blank.view])([blank.view])[0].confidence
    assert ((confidence >= 0) & (confidence <= 1)).all()


def test_the_result_depends_on_neither_threads_nor_batch(matcher, set_threads):
    guides, views, results = [guide(0, channels=256), guide(1, channels=256)], sample(10, channels=256), []
    for threads, batch in ((1, views[:1]), (3, views[::-1])):
        set_threads(threads)
        results.append(matcher.fit(CONCEPTS, guides, views)(batch)[-1])
        assert torch.get_num_threads() == threads
    assert np.array_equal(results[0].masks, results[1].masks)
    assert np.array_equal(results[0].confidence, results[1].confidence)
