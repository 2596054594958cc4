"""Each computation against a slow, literal one."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tests.annotate.transfer.scenes import CONCEPTS, point, scene, support
from tide_annotate.transfer.edges import SIDE, follow_edges
from tide_annotate.transfer.head import _adamw, head_logits
from tide_annotate.transfer.nearest import Nearest
from tide_annotate.transfer.regression import Equations, descriptors, principal_components
from tide_annotate.transfer.targets import PatchLabels, find_rivals


def test_ridge_is_least_squares_on_the_known_patches():
    random = np.random.default_rng(0)
    patches, shares = random.random((60, 7), np.float32), random.random((3, 60), np.float32)
    known = random.random((3, 60)) < 0.7
    x, y, k = map(torch.from_numpy, (patches, shares, known))
    halves = Equations.of(x[:25], y[:, :25], k[:, :25]) + Equations.of(x[25:], y[:, 25:], k[:, 25:])
    for weights, share, rows in zip(halves.solve(4), shares, known, strict=True):
        expected = np.linalg.lstsq(np.r_[patches[rows], 2 * np.eye(7)], np.r_[share[rows], np.zeros(7)])[0]
        np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_an_edge_step_is_a_colour_weighted_mean():
    random = np.random.default_rng(0)
    pixels, scores = random.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8), random.random((2, SIDE, SIDE))
    found = follow_edges(torch.from_numpy(scores).float(), Image.fromarray(pixels), 1)
    for y, x in [(0, 0), (1, SIDE - 2), (40, 70)]:
        steps = [(d * a, d * b) for d, a, b in product((1, 3), (-1, 0, 1), (-1, 0, 1)) if a or b]
        ys, xs = (np.array(steps) + np.array([y, x])).clip(0, SIDE - 1).T
        contrast = np.abs(pixels[ys, xs] / 255 - pixels[y, x] / 255).mean(1)
        weights = np.exp(-contrast / (0.1 * contrast.mean() + 0.002))
        np.testing.assert_allclose(found[:, y, x], scores[:, ys, xs] @ weights / weights.sum(), atol=1e-4)


def test_a_boundary_moves_to_an_edge_within_a_patch():
    picture = Image.new("RGB", (SIDE, SIDE))
    picture.paste("white", (0, 0, 58, SIDE))
    scores = (torch.arange(14) < 7).float().expand(1, 14, 14)
    assert [(follow_edges(scores, picture, steps)[0, 50] > 0.5).sum() for steps in (0, 10)] == [56, 58]


def test_nearest_sends_each_marked_patch_to_its_closest():
    supports, (query, _) = [support(0), support(1)], scene(50)
    match = Nearest().fit(CONCEPTS, supports, [])([query])[0]
    for concept, mask, confidence in zip(CONCEPTS, match.masks, match.confidence, strict=True):
        expected, cosines = np.zeros((14, 14), bool), []
        for one in supports:
            for y, x in np.argwhere(one.marks[concept].mask[8::16, 8::16]):
                likeness = F.cosine_similarity(query.grid, one.image.grid[y, x], dim=2)
                expected.flat[likeness.argmax().item()] = True
                cosines.append(likeness.max())
        assert np.array_equal(mask, expected.repeat(16, 0).repeat(16, 1))
        np.testing.assert_allclose(confidence, np.mean(cosines), atol=1e-5)


def test_the_components_keep_the_likeness_of_features_that_span_few_axes():
    random = torch.Generator().manual_seed(0)
    features, centre = torch.randn(50, 4, generator=random) @ torch.randn(4, 20, generator=random), torch.zeros(20)
    whole, compact = (descriptors(features, centre, b) for b in (None, principal_components(features, centre, 4)))
    assert compact.shape == (50, 5)
    np.testing.assert_allclose(compact @ compact.T, whole @ whole.T, atol=1e-5)


def test_the_head_is_a_softmax_among_rivals_and_a_sigmoid_without():
    random = torch.Generator().manual_seed(0)
    patches, hidden, output = (torch.randn(shape, generator=random) for shape in ((9, 5), (5, 4), (5, 3)))
    logits = (patches @ hidden).relu() @ output[:-1] + output[-1]
    everyone, nobody = ~torch.eye(3, dtype=torch.bool), torch.zeros(3, 3, dtype=torch.bool)
    for rivals, expected in ((everyone, F.pad(logits, (0, 1)).softmax(1)[:, :3]), (nobody, logits.sigmoid())):
        np.testing.assert_allclose(head_logits(patches, hidden, output, rivals).sigmoid().T, expected, atol=1e-5)


def test_the_optimiser_is_adamw():
    ours, moments, theirs = torch.ones(4), torch.zeros(2, 4), torch.ones(4, requires_grad=True)
    optimiser = torch.optim.AdamW([theirs], 0.01, (0.9, 0.99), weight_decay=0.1)
    for step, gradient in enumerate(torch.randn(5, 4, generator=torch.Generator().manual_seed(0)), 1):
        theirs.grad = gradient
        optimiser.step()
        _adamw(ours, gradient, moments, step, 0.01)
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-6)


def test_rivals_lie_apart_or_are_of_like_size_and_never_marked_together():
    concepts = ["head", "eye", "body", "tail"]
    supports = [support(0, concepts[:3], parts=concepts), support(1, ["tail"]), support(2, mark=point)]
    assert find_rivals(concepts, [one.marks for one in supports]).int().tolist() == [
        [0, 0, 1, 1],
        [0, 0, 1, 0],
        [1, 1, 0, 1],
        [1, 0, 1, 0],
    ]


def test_an_unmarked_concept_is_known_only_under_its_rivals_and_an_absent_one_everywhere():
    concepts = ["head", "eye", "body"]
    rivals, one = find_rivals(concepts, [support(0, parts=concepts).marks]), support(1, ["head"])
    known = PatchLabels.of(concepts, one, rivals).known
    assert known[0].all() and not known[1].any()
    assert known[2].tolist() == one.marks["head"].mask[8::16, 8::16].flatten().tolist()
    lacking = PatchLabels.of(concepts, replace(one, absent=["eye"]), rivals)
    assert lacking.known[1].all() and not lacking.targets[1].any()
