"""Each equation of the paper against a slow, literal version."""

import math
from statistics import fmean

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.train.tiny import CONCEPTS, FROZEN, TUNED, tiny_network
from tide_schema import open_set
from tide_train import from_pretrained
from tide_train.data.batches import Batch
from tide_train.data.encoder import Encoder
from tide_train.data.source import read_source
from tide_train.data.views import ImageView
from tide_train.model.concepts import pool, to_peak
from tide_train.training.losses import concept_loss, contrast_loss, overlap, saliency_loss
from tide_train.training.objective import Objective
from tide_train.training.selection import overlap_sums, select_concepts
from tide_vision import Tokens


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def literal_overlap(saliency, truth):
    return sum(min(s, g) for s, g in zip(saliency.tolist(), truth.tolist(), strict=True)) / sum(truth.tolist())


def literal_pool(patches, truth):
    return sum(truth[patch] * patches[patch] for patch in range(len(truth)))


def area_pooled(mask, side):
    return F.adaptive_avg_pool2d(torch.tensor(mask).float()[None], side).flatten()


def test_equation_1():
    saliency, truth = torch.rand(5, 9), torch.rand(5, 9).round()
    assert overlap(saliency, truth).tolist() == pytest.approx(list(map(literal_overlap, saliency, truth)))


@torch.no_grad()
def test_equation_2(sample_set):
    settings = TUNED.edited(image_size=224)
    source = read_source(open_set(sample_set), ["shaded"], None, settings)
    network = tiny_network(settings, [[] for _ in source.classes])
    encoder = Encoder(network.backbone, 224, cached=False)
    found = [{name: [] for name in names} for names in source.concepts]
    for example in source.train:
        saliency = network.class_saliency(encoder.encode([ImageView(example.file)]), torch.tensor([example.label]))[0]
        annotation = example.domain[example.row]
        for name, mask in zip(annotation.concepts, annotation.masks, strict=True):
            if mask.any():
                found[example.label][name].append(literal_overlap(saliency, area_pooled(mask, 7)))
    means = [{name: fmean(values) for name, values in each.items()} for each in found]
    threshold = fmean(mean for each in means for mean in each.values())

    sums = overlap_sums(network, encoder, source.train, source.concepts)
    for expected, chosen in zip(means, select_concepts(sums, source.concepts, threshold), strict=True):
        assert {concept.name: concept.overlap for concept in chosen} == pytest.approx(expected, abs=1e-4)
        above = {name for name in expected if expected[name] > threshold}
        assert {concept.name for concept in chosen if concept.kept} == (above or {max(expected, key=expected.get)})


def test_a_class_keeps_its_best_concept_but_none_that_is_never_visible():
    sums = torch.tensor([[[0.1, 1], [0.4, 2], [0, 0]], [[0, 0], [0, 0], [0, 0]]])
    first, second = select_concepts(sums, [["a", "b", "c"], ["d"]], 0.9)
    assert [concept.kept for concept in first + second] == [False, True, False, False]
    assert first[2].overlap is None


def test_equation_3():
    saliency, maps = torch.rand(4, 3, 9), torch.rand(4, 3, 9)
    present = torch.tensor([[1, 1, 1], [1, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()
    expected = fmean(
        fmean(float(torch.dist(saliency[image, k], maps[image, k]) ** 2) for k in range(3) if present[image, k])
        for image in (0, 1, 3)
    )
    assert float(saliency_loss(saliency, maps, present)) == pytest.approx(expected)


def test_equation_4():
    patches, maps = torch.randn(2, 9, 5), torch.rand(2, 3, 9)
    pooled = pool(patches, maps)
    for image, slot in np.ndindex(2, 3):
        torch.testing.assert_close(
            pooled[image, slot] * maps[image, slot].sum(), literal_pool(patches[image], maps[image, slot])
        )


@pytest.mark.parametrize("margin", [0.1, 1])
def test_equation_5(margin):
    anchors, positives, names = torch.randn(6, 5), torch.randn(6, 5), torch.tensor([0, 1, 0, 2, 1, 1])

    def distance(a, b):
        return math.dist((a / a.norm()).tolist(), (b / b.norm()).tolist())

    expected = fmean(
        max(0, distance(anchors[a], positives[a]) - distance(anchors[a], anchors[n]) + margin)
        for a, n in np.ndindex(6, 6)
        if names[a] != names[n]
    )
    assert float(contrast_loss(anchors, positives, names, margin)) == pytest.approx(expected, rel=1e-5)


@torch.no_grad()
def test_equation_6(sample_set, tmp_path):
    from tide_train import fit

    settings = TUNED.edited(image_size=224, schedule={"steps": 1}, selection={"steps": 0, "threshold": 0}, held_out=0)
    with torch.enable_grad():
        model = from_pretrained(fit(sample_set, out=tmp_path, source="shaded", recipe=settings))
    encoder, found = model.encoder(cached=False), {}
    for example in read_source(open_set(sample_set), ["shaded"], None, settings).train:
        patches, annotation = encoder.encode([ImageView(example.file)]).patches[0], example.domain[example.row]
        for name, mask in zip(annotation.concepts, annotation.masks, strict=True):
            if mask.any() and name in model.concepts[example.label]:
                truth = area_pooled(mask, 7)
                found.setdefault(name, []).append(literal_pool(patches, truth) / truth.sum())
    assert len(model.decider.concepts) == len(found) < sum(map(len, model.concepts)), "one signature for each name"
    for label, names in enumerate(model.concepts):
        for slot, name in enumerate(names):
            signature = model.decider.concepts[model.network.concept_of[label, slot]]
            torch.testing.assert_close(signature, torch.stack(found[name]).mean(0), atol=1e-4, rtol=1e-3)


def test_concept_loss_leaves_out_what_is_not_annotated():
    logits = torch.tensor([[2.0, -1.0, 0.5, 9.0]])
    present, known = torch.tensor([[1, 0, 0, 0]]).bool(), torch.tensor([[1, 1, 1, 0]]).bool()
    chance = logits.sigmoid()[0].tolist()
    expected = (-math.log(chance[0]) + fmean(-math.log(1 - chance[k]) for k in (1, 2))) / 2
    assert float(concept_loss(logits, present, known)) == pytest.approx(expected)


def test_the_objective_pairs_each_part_with_its_view_and_skips_absent_ones():
    network = tiny_network(FROZEN)
    features = Tokens(torch.randn(6, 9, 96), torch.zeros(6, 0))
    labels, maps = torch.tensor([0, 1, 2]), torch.zeros(3, 3, 9)
    shown = [(0, 0), (0, 1), (1, 0)]  # An ear and two legs. The tail is not annotated, and the wing not visible.
    for image, slot in shown:
        maps[image, slot] = torch.rand(9)
    annotated = torch.tensor([[1, 1, 0], [1, 1, 0], [0, 0, 0]]).bool()
    with torch.no_grad():
        terms = Objective(network, FROZEN.losses)(Batch(features, labels, maps, annotated))
        parts = [
            network.embed(torch.stack([pool(features.patches[i + view, None], maps[i, None])[0, k] for i, k in shown]))
            for view in (0, 3)
        ]
        present = torch.tensor([[1, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0]] * 2).bool()
        known = torch.tensor([[1, 1, 0, 1, 1], [1] * 5, [1] * 5] * 2).bool()
        torch.testing.assert_close(terms["concept"], concept_loss(network.concept_logits(features), present, known))
    torch.testing.assert_close(terms["contrast"], contrast_loss(*parts, torch.tensor([0, 1, 1]), FROZEN.losses.margin))
    assert float(terms.pop("total")) == pytest.approx(
        sum(getattr(FROZEN.losses, k) * float(v) for k, v in terms.items())
    )


def test_a_batch_without_concepts_has_finite_gradients_and_no_local_loss():
    network = tiny_network().train()
    pixels = torch.randint(256, (4, 3, 96, 96), dtype=torch.uint8)
    batch = Batch(pixels, torch.tensor([0, 2]), torch.zeros(2, 3, 9), torch.ones(2, 3).bool())
    terms = Objective(network, TUNED.losses)(batch)
    terms["total"].backward()
    assert terms["saliency"] == terms["contrast"] == 0
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("term", ["label", "concept", "saliency", "contrast"])
def test_a_step_on_any_one_loss_reaches_the_backbone_and_lowers_it(term, monkeypatch):
    monkeypatch.setenv("TIDE_PRECISION", "float32")  # So small a step is lost in bfloat16's rounding.
    network = tiny_network().train()
    pixels, maps = (
        torch.randint(256, (4, 3, 96, 96), dtype=torch.uint8),
        torch.rand(2, 3, 9) * network.filled[:2, :, None],
    )
    objective, batch = Objective(network, TUNED.losses), Batch(pixels, torch.tensor([0, 1]), maps, network.filled[:2])
    before = objective(batch)[term]
    before.backward()
    torch.optim.SGD(network.backbone.parameters(), 1e-4).step()
    assert objective(batch)[term] < before


def test_an_all_zero_map_stays_zero():
    assert to_peak(torch.tensor([[-1.0, 0], [1, 4]])).tolist() == [[0, 0], [0.25, 1]]


@pytest.mark.parametrize("head", ["class", "concept"])
def test_saliency_agrees_with_the_grad_cam_package(head):
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    network, pixels = tiny_network(TUNED.edited(image_size=160)), 255 * torch.rand(2, 3, 160, 160)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, pixels):
            return getattr(network, f"{head}_logits")(network.backbone(pixels))

    with torch.no_grad():
        features = network.backbone(pixels)
        labels = [torch.full((2,), label) for label in range(len(CONCEPTS))]
        ours = [network.class_saliency(features, each) for each in labels]
        if head == "concept":
            ours = network.concept_saliency(features, labels[0]).unbind(1)
    assert any(saliency.any() for saliency in ours)
    with GradCAM(Logits(), [network.backbone.body.layer4]) as cam:
        cam.get_target_width_height = lambda _: (5, 5)
        for target, saliency in enumerate(ours):
            theirs = torch.from_numpy(cam(pixels, [ClassifierOutputTarget(target)] * 2)).flatten(1)
            # The package also subtracts the minimum.
            torch.testing.assert_close(to_peak(saliency - saliency.amin(1, keepdim=True)), theirs, atol=2e-3, rtol=0)
