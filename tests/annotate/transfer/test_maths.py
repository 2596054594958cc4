"""Each computation against a slow, literal one."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tests.annotate.transfer.scenes import CONCEPTS, guide, point, scene
from tide_annotate.transfer.edges import SIDE, follow_edges
from tide_annotate.transfer.nearest import Nearest
from tide_annotate.transfer.regression import Equations, descriptors
from tide_annotate.transfer.targets import PatchLabels, beats_rivals, rivals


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
    guides, (view, _) = [guide(0), guide(1)], scene(50)
    match = Nearest().fit(CONCEPTS, guides, [])([view])[0]
    for concept, mask, confidence in zip(CONCEPTS, match.masks, match.confidence, strict=True):
        expected, cosines = np.zeros((14, 14), bool), []
        for one in guides:
            for y, x in np.argwhere(one.marks[concept].mask[8::16, 8::16]):
                likeness = F.cosine_similarity(view.grid, one.view.grid[y, x], dim=2)
                expected.flat[likeness.argmax().item()] = True
                cosines.append(likeness.max())
        assert np.array_equal(mask, expected.repeat(16, 0).repeat(16, 1))
        np.testing.assert_allclose(confidence, np.mean(cosines), atol=1e-5)


def test_rivals_are_marked_together_and_apart():
    concepts = ["head", "eye", "body", "tail"]
    guides = [guide(0, concepts[:3], parts=concepts), guide(1, ["tail"]), guide(2, mark=point)]
    apart = rivals(concepts, guides)
    assert apart.int().tolist() == [[0, 0, 1, 0], [0, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    scores = torch.tensor([[0.6], [0.9], [0.5], [0.1]])
    assert beats_rivals(scores, apart).flatten().tolist() == [True, True, False, True]


def test_an_unmarked_concept_is_known_only_under_its_rivals():
    concepts = ["head", "eye", "body"]
    apart, one = rivals(concepts, [guide(0, parts=concepts)]), guide(1, ["head"])
    known = PatchLabels.of(concepts, one, one.view.grid.flatten(0, 1), apart).known
    assert known[0].all() and not known[1].any()
    assert known[2].tolist() == one.marks["head"].mask[8::16, 8::16].flatten().tolist()


def test_an_unmarked_concept_is_not_learnt_as_background():
    guides = [guide(0), *(guide(seed, ["body"]) for seed in range(1, 6))]
    apart = rivals(CONCEPTS, guides)
    first, *rest = (PatchLabels.of(CONCEPTS, one, descriptors(one.view, torch.zeros(48)), apart) for one in guides)
    weights = sum((lesson.equations() for lesson in rest), first.equations()).solve(1)
    # As background, the five unmarked heads would pull a head's score down to a sixth.
    assert (first.patches @ weights[0])[first.shares[0] > 0].mean() > 0.8
