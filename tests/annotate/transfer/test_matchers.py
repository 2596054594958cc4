"""What every matcher promises."""

import numpy as np
import pytest
import torch

from tests.annotate.transfer.scenes import CONCEPTS, point, sample, scene, support
from tide_annotate.transfer.hybrid import Hybrid
from tide_annotate.transfer.nearest import Nearest
from tide_schema.format.records import MAP_SIZE, Mark

pytestmark = pytest.mark.parametrize("matcher", [Hybrid(), Nearest()], ids=["hybrid", "nearest"])


def assert_on_parts(match, truth, concepts):
    assert (match.masks.shape, match.masks.dtype) == ((len(concepts), MAP_SIZE, MAP_SIZE), bool)
    assert (match.confidence.shape, match.confidence.dtype) == ((len(concepts),), np.float32)
    assert ((match.confidence > 0) & (match.confidence <= 1)).all()
    for mask, concept in zip(match.masks, concepts, strict=True):
        assert mask.any() and truth[concept][mask].mean() > 0.8, concept


@pytest.mark.parametrize(("supports", "images"), [(1, 0), (1, 1), (3, 6)])
@pytest.mark.parametrize("concepts", [["tail", "head", "body"], ["body"]])
def test_maps_lie_on_their_parts(matcher, concepts, supports, images):
    query, truth = scene(50)
    match = matcher.fit(concepts, [support(seed) for seed in range(supports)], sample(images))
    assert_on_parts(match([query])[0], truth, concepts)
    assert match([]) == []


@pytest.mark.parametrize(("shape", "channels"), [((9, 21), 16), ((48, 48), 1280)])
def test_any_grid_serves(matcher, shape, channels):
    query, truth = scene(50, shape=shape, channels=channels)
    match = matcher.fit(CONCEPTS, [support(0, channels=channels)], sample(1, channels=channels))
    assert_on_parts(match([query])[0], truth, CONCEPTS)


@pytest.mark.parametrize("mark", [point, lambda mask: Mark(point(mask).mask)], ids=["points", "mask"])
def test_a_mark_smaller_than_a_patch_counts(matcher, mark):
    query, truth = scene(50)
    assert_on_parts(matcher.fit(CONCEPTS, [support(0, mark=mark)], sample())([query])[0], truth, CONCEPTS)


def test_supports_may_each_mark_some_concepts_or_none(matcher):
    query, truth = scene(50)
    supports = [support(0, ["head"]), support(1, ["body", "tail"]), support(2, [])]
    assert_on_parts(matcher.fit(CONCEPTS, supports, sample())([query])[0], truth, CONCEPTS)


def test_featureless_pictures_give_valid_confidences(matcher):
    blank = support(0)
    blank.image.grid.fill_(1)
    confidence = matcher.fit(CONCEPTS, [blank], [blank.image])([blank.image])[0].confidence
    assert ((confidence >= 0) & (confidence <= 1)).all()


def test_the_result_depends_on_neither_threads_nor_batch(matcher, set_threads):
    supports, queries, results = [support(0, channels=256), support(1, channels=256)], sample(10, channels=256), []
    for threads, batch in ((1, queries[:1]), (3, queries[::-1])):
        set_threads(threads)
        results.append(matcher.fit(CONCEPTS, supports, queries)(batch)[-1])
        assert torch.get_num_threads() == threads
    assert np.array_equal(results[0].masks, results[1].masks)
    assert np.array_equal(results[0].confidence, results[1].confidence)
