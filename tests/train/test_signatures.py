import pytest
import torch
import torch.nn.functional as F

from tests.train.tiny import CONCEPTS
from tide_train import Signatures
from tide_vision import Tokens

CHANNELS = 24


@pytest.fixture
def data():
    """Patches, CLS tokens, labels and maps. The last class has no concepts."""
    torch.manual_seed(0)
    labels, filled = torch.arange(120) % 3, torch.tensor([[1, 1, 1], [1, 1, 0], [0, 0, 0]])
    patches = torch.randn(120, 10, CHANNELS) * torch.rand(CHANNELS) + torch.randn(3, 10, CHANNELS)[labels] + 1
    maps = torch.rand(120, 3, 9) ** 4 * filled[labels, :, None] * (torch.rand(120, 3, 1) < 0.8)
    return patches[:, 1:], patches[:, 0], labels, maps


def fitted(data, families=(), weights=None):
    (patches, tokens, labels, maps), signatures = data, Signatures(CONCEPTS, CHANNELS, families)
    for rows in torch.arange(len(labels)).split(50):
        signatures.update(Tokens(patches[rows], tokens[rows]), labels[rows], maps[rows], weights and weights(rows))
    signatures.compute()
    return signatures


@pytest.mark.parametrize("families", [(), ("animal", "animal", None)])
def test_each_contribution_and_map_agrees_with_a_literal_version(families, data):
    (patches, tokens, labels, maps), signatures = data, fitted(data, families)
    decision = signatures.decision

    def precision(groups, centre):
        residuals, style = torch.cat([group - group.mean(0) for group in groups]), centre / centre.norm()
        spread = residuals.T @ residuals / residuals.square().sum(0).mean() + 1000 * style.outer(style)
        return ((1 - decision.shrinkage) * spread + decision.shrinkage * torch.eye(CHANNELS)).inverse()

    def cosine(a, b, metric):
        return a @ metric @ b / ((a @ metric @ a) * (b @ metric @ b)).sqrt()

    units, wholes, parts = F.normalize(patches.double(), dim=2), F.normalize(tokens.double(), dim=1), {}
    for image, label in enumerate(labels.tolist()):
        main_object = torch.zeros(9).double().index_fill(0, (units[image] @ wholes[image]).topk(3).indices, 1)
        truths = maps[image].double() if CONCEPTS[label] else main_object[None]
        for name, truth in zip(CONCEPTS[label] or [None], truths, strict=False):
            if truth.any():
                parts.setdefault((label, name), []).append(truth @ units[image] / truth.sum())
    parts, centre = {key: torch.stack(found) for key, found in parts.items()}, units.mean((0, 1))
    by_patch, by_part = precision([units.flatten(0, 1)], centre), precision(parts.values(), centre)
    by_whole = precision([wholes[labels == label] for label in range(3)], wholes.mean(0))

    seen, features = units[0] - centre, Tokens(patches[:1], tokens[:1])
    for label, names in enumerate(CONCEPTS):
        expected, drawn = torch.zeros(4), signatures.locate(features, torch.tensor([label]))[0]
        for slot, name in enumerate(names or [None]):
            shared = [parts[0, name], parts[1, name]] if families and name == "leg" else [parts[label, name]]
            mean = F.normalize(torch.cat(shared).mean(0) - centre, dim=0)
            locator = by_patch @ mean / (mean @ by_patch @ mean)
            attention = (F.normalize(seen, dim=1) @ locator / decision.temperature).softmax(0)
            match = cosine(attention @ seen, parts[label, name].mean(0) - centre, by_part)
            expected[slot if name else -1] = 30 * match / max(len(names), 1)
            if name:
                torch.testing.assert_close(drawn[slot], (attention / attention.max()).float(), atol=1e-3, rtol=0)
        mine, theirs = wholes[0] - wholes.mean(0), wholes[labels == label].mean(0) - wholes.mean(0)
        expected[-1] += 30 * decision.centroid * cosine(mine, theirs, by_whole)
        torch.testing.assert_close(signatures(features).contributions[0, label], expected, atol=5e-3, rtol=0)
    assert len(signatures.locators) == (5 if families else 6)
    assert torch.equal(signatures(Tokens(patches, tokens)).scores.argmax(1), labels)


def test_a_weight_of_two_counts_as_a_copy(data):
    copied = fitted([torch.cat([each, each[:40]]) for each in data])
    weighted = fitted(data, weights=lambda rows: 1.0 + (rows < 40))
    torch.testing.assert_close(weighted.state_dict(), copied.state_dict(), atol=1e-3, rtol=0)


def test_signatures_serve_another_training_loop(data):
    (patches, _, labels, maps), signatures = data, Signatures(CONCEPTS, CHANNELS)
    with pytest.raises(RuntimeError, match="update"):
        signatures.compute()
    signatures.update(patches, labels, maps)
    signatures.compute()
    noisy = (patches + 3 * torch.randn_like(patches)).requires_grad_()
    before = F.cross_entropy(signatures(noisy).scores, labels)
    before.backward()
    assert F.cross_entropy(signatures(noisy - noisy.grad).scores, labels) < before
