from collections import Counter

import pytest
import torch
import torch.nn.functional as F

from tests.train.tiny import CONCEPTS, TUNED, tiny_network
from tide_schema.images import sample
from tide_train import from_pretrained, sign
from tide_train.data.encoder import as_batch
from tide_train.data.views import square
from tide_train.inference.masking import correct_by_masking, paper_evidence
from tide_train.inference.reranking import Rechecked, probabilities, rerank, verification, weigh
from tide_train.model.decider import Decider
from tide_train.recipes import Masking, Recheck
from tide_train.training.calibration import fit_recognition, fit_weights, harms


def algorithm_1(network, decider, image, delta, rounds):
    """One image, line by line. Returns the first class, the final class, and each round's class."""

    def grad_cam(patches, weights):
        raw = F.relu(patches @ weights)
        return raw / raw.max() if raw.any() else raw

    unmasked = network.backbone(image[None]).patches[0]

    def look(pixels):
        patches = network.backbone(pixels[None]).patches[0]
        label, distances = int(network.class_head(patches.mean(0)).argmax()), []
        for concept in network.concept_of[label, : len(CONCEPTS[label])]:
            found = (grad_cam(patches, network.concept_head.weight[concept])[:, None] * unmasked).sum(0)
            signature = decider.concepts[concept]
            distances.append(1 - float(found @ signature / (found.norm() * signature.norm())) if found.any() else 1)
        return label, grad_cam(patches, network.class_head.weight[label]), distances

    first, saliency, distances = look(image)
    trace = []
    if distances and all(distance > delta for distance in distances):
        for _ in range(rounds):
            region = F.interpolate(saliency.view(1, 1, 3, 3), (96, 96), mode="bilinear")[0] >= 0.5
            image = (image - network.backbone.mean) * ~region + network.backbone.mean
            label, saliency, distances = look(image)
            trace.append(label)
            if any(distance <= delta for distance in distances):
                return first, label, trace
    return first, first, trace


@torch.no_grad()
def test_algorithm_1_batched_agrees_with_the_literal_one():
    network = tiny_network()
    pixels = F.interpolate(torch.randint(256, (24, 3, 3, 3)).float(), 96).byte()
    features = network.backbone(pixels)
    mean = features.patches.mean((0, 1))
    for head in (network.class_head, network.concept_head):  # So that classes and maps vary between images.
        head.weight -= (head.weight @ mean)[:, None] * mean / mean.square().sum()
        head.bias.zero_()
    decider = Decider(network, TUNED)
    decider.concepts.copy_(features.patches[:4].mean(1))
    labels = decider.evidence(network, features).scores.argmax(1)
    first = decider.explain(network, features, labels, paper_evidence(network, decider, features))

    outcomes = Counter()
    for delta in first.distances[network.filled[labels]].quantile(torch.tensor([0.11, 0.43, 0.81])).tolist():
        settings = Masking(delta=delta, rounds=4)
        result = correct_by_masking(network, decider, settings, features, first, pixels.__getitem__, network.backbone)
        for row, image in enumerate(pixels):
            initial, final, trace = algorithm_1(network, decider, image.float(), delta, 4)
            ours, accepted = [int(look.labels) for look in result.rounds[row]], result.accepted[row]
            assert (initial, final) == (labels[row], accepted.labels if accepted else labels[row])
            assert result.flagged[row] == bool(trace)
            assert trace == ours + ours[-1:] * (len(trace) - len(ours)), "only repeated rounds are spared"
            outcomes[
                "changed" if final != initial else "accepted" if accepted else "gave up" if trace else "passed"
            ] += 1
            outcomes["several rounds"] += len(ours) > 1
    assert len(+outcomes) == 5, outcomes


def test_safe_correction_accepts_only_a_top_class_that_verifies_better():
    torch.manual_seed(0)
    scores, distances = torch.randn(500, 9), torch.rand(500, 9, 2)
    filled = torch.tensor([[True, True]] * 4 + [[True, False]] * 4 + [[False, False]])
    first = scores.argmax(1)
    verified = verification(first, distances, filled)
    chances = probabilities(scores + torch.randn(500, 9), verified, torch.tensor([1.0, 8.0]))
    labels = rerank(first, chances, verified)
    changed = (labels != first).nonzero()[:, 0].tolist()
    assert len(changed) > 50 and not torch.equal(labels, chances.argmax(1))
    for row in changed:
        old, new = first[row], labels[row]
        assert chances[row, new] > chances[row, old] and new in chances[row].topk(5).indices and 8 not in (old, new)
        assert distances[row, new][filled[new]].mean() < distances[row, old][filled[old]].mean()
    careful = (rerank(first, chances, verified, odds=3) != first).nonzero()[:, 0].tolist()
    assert careful == [row for row in changed if chances[row, labels[row]] > 3 * chances[row, first[row]]] != changed
    assert torch.equal(rerank(first, probabilities(scores, verified, torch.tensor([1.0, 0.0])), verified), first)


@torch.no_grad()
def test_only_doubted_images_are_looked_at_again_and_the_looks_are_weighed(tuned_run, monkeypatch):
    monkeypatch.setenv("TIDE_PRECISION", "float32")
    model = from_pretrained(tuned_run)
    network, decider = model.network, model.decider
    pictures = [sample.draw("sketch", label, n)[0] for label in sample.CONCEPTS for n in range(3)]
    plain = model.classify(pictures, "none")
    features = network.backbone(as_batch([square(picture.convert("RGB"), 96) for picture in pictures]))
    first, _, chances, _ = weigh(network, decider, decider.evidence(network, features))
    shares = [
        own[label] / (own[label] + own[torch.arange(4) != label].max())
        for own, label in zip(chances, first, strict=True)
    ]
    doubt = float(sum(sorted(shares)[5:7]) / 2)
    decider.recheck = Recheck(doubt=doubt, mirrored=1, closer=0.5, upside_down=0.6)
    decider.corrects.fill_(True)
    passes = []
    network.backbone.register_forward_hook(lambda _, inputs, __: passes.append(tuple(inputs[0].shape[::2])))
    verdicts = model.classify(pictures)
    assert passes == [(12, 96), (6, 96), (6, 126), (6, 96)]

    def look(picture, size, *flips):
        pixels = as_batch([square(picture.convert("RGB"), size)]).flip(flips)
        return decider.evidence(network, network.backbone(pixels)).distances[0]

    for picture, share, before, after in zip(pictures, shares, plain, verdicts, strict=True):
        assert after.flagged == (share < doubt) and after.first.labels == before.final.labels
        expected = look(picture, 96)
        if after.flagged:
            expected = (
                expected + look(picture, 96, 3) + 0.5 * look(picture, 126, 3) - 0.6 * look(picture, 96, 2)
            ) / 1.9
        else:
            assert (after.corrected, after.confidence) == (False, before.confidence)
        torch.testing.assert_close(after.final.distances, expected[after.final.labels].clamp(0, 2), atol=1e-3, rtol=0)

    decider.corrects.fill_(False)
    passes.clear()
    assert not any(verdict.corrected for verdict in model.classify(pictures)) and passes == [(12, 96)]


@pytest.mark.parametrize("informative", [True, False])
def test_calibration_trusts_verification_only_when_it_tells_something(informative):
    torch.manual_seed(0)
    labels = torch.randint(5, (600,))
    scores = 1.5 * F.one_hot(labels) + torch.randn(600, 5)
    distances = 0.5 + 0.05 * torch.randn(600, 5) - 0.1 * informative * F.one_hot(labels)
    verified = verification(scores.argmax(1), distances[..., None], torch.ones(5, 1, dtype=torch.bool))
    weights = fit_weights(scores, verified, labels)
    assert weights[1] > 20 if informative else weights[1] < 2
    confidence, answers = probabilities(scores, verified, weights).max(1)
    assert float(confidence.mean()) == pytest.approx(float((answers == labels).float().mean()), abs=0.05)


def test_a_correction_that_harms_the_held_out_images_is_turned_off(frozen_run, tmp_path, monkeypatch):
    def always(pick):
        def answer(network, decider, encoder, views, evidence):
            truth = torch.tensor([sorted(sample.CONCEPTS).index(view.file.label) for view in views])
            return Rechecked(pick(truth), None, None, None)

        monkeypatch.setattr("tide_train.training.calibration.recheck", answer)
        return bool(
            from_pretrained(sign(frozen_run, out=tmp_path / str(len(list(tmp_path.iterdir()))))).decider.corrects
        )

    # As if every first class were right, which this tiny network's are not.
    monkeypatch.setattr("tide_train.training.calibration.harms", lambda _, after, truth: harms(truth, after, truth))
    assert always(lambda truth: truth) and not always(lambda truth: (truth + 1) % 4)
    assert not harms(torch.tensor([1, 1]), torch.tensor([0, 1]), torch.tensor([1, 1])), "one unlucky image is no proof"


def test_recognition_is_fitted_without_any_picture_of_another_thing():
    torch.manual_seed(0)
    labels = torch.randint(5, (600,))
    slope, offset = fit_recognition(10 * F.one_hot(labels) + 2 * torch.randn(600, 5), labels)
    known = (slope * (10 + 2 * torch.randn(600)) + offset).sigmoid()
    other = (slope * 2 * torch.randn(600, 5).amax(1) + offset).sigmoid()
    assert known.mean() > 0.95 and other.mean() < 0.15
