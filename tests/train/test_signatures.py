import torch
import torch.nn.functional as F

from tests.train.tiny import FROZEN, tiny_network
from tide_train.model.signatures import Signatures
from tide_train.training.moments import SignatureMoments
from tide_vision import Tokens


@torch.no_grad()
def test_the_decision_agrees_with_a_literal_version():
    network, decision = tiny_network(FROZEN), FROZEN.decision
    labels = torch.arange(120) % 3
    patches = torch.randn(120, 9, 96) * torch.rand(96) + torch.randn(3, 9, 96)[labels]
    maps = torch.rand(120, 3, 9) * network.filled[labels, :, None] * (torch.rand(120, 3, 1) < 0.8)
    features, stored = Tokens(patches, torch.zeros(120, 0)), Signatures(network, FROZEN)
    moments = SignatureMoments(network, stored)
    for rows in torch.arange(120).split(50):
        moments.add(features.take(rows), labels[rows], maps[rows])
    moments.fill()

    def metric(groups):
        residuals = torch.cat([group - group.mean(0) for group in groups])
        covariance = residuals.T @ residuals / residuals.square().sum(0).mean()
        inverse = ((1 - decision.shrinkage) * covariance + decision.shrinkage * torch.eye(96)).inverse()
        return lambda a, b: a @ inverse @ b / ((a @ inverse @ a) * (b @ inverse @ b)).sqrt()

    units, parts = F.normalize(patches, dim=2), {}
    for image, label in enumerate(labels.tolist()):
        for slot, truth in enumerate(maps[image] if label < 2 else torch.ones(1, 9)):
            if truth.any():
                parts.setdefault((label, slot), []).append(truth @ units[image] / truth.sum())
    parts = {key: torch.stack(found) for key, found in parts.items()}
    wholes = F.normalize(patches.mean(1), dim=1)
    by_part, by_whole = metric(parts.values()), metric([wholes[labels == label] for label in range(3)])
    seen, expected = units[0] - units.mean((0, 1)), []
    for label in range(3):
        signatures = [found.mean(0) - units.mean((0, 1)) for (owner, _), found in parts.items() if owner == label]
        matches = [
            by_part((F.cosine_similarity(seen, s[None]) / decision.temperature).softmax(0) @ seen, s)
            for s in signatures
        ]
        centroid = by_whole(wholes[0] - wholes.mean(0), wholes[labels == label].mean(0) - wholes.mean(0))
        expected.append(30 * (sum(matches) / len(matches) + decision.centroid * centroid))
    scores, _ = stored.evidence(network, features)
    torch.testing.assert_close(scores[0], torch.stack(expected), atol=1e-3, rtol=1e-3)
    assert torch.equal(scores.argmax(1), labels)
