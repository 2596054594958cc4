"""The weighted sum of a recipe's losses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tide_train.data.batches import Batch
from tide_train.model.network import Network
from tide_train.recipes import Losses
from tide_train.training.losses import concept_loss, contrast_loss, saliency_loss
from tide_vision import Tokens, autocast, training_precision


class Objective(nn.Module):
    """One pass through the backbone serves every term. A view gets the same losses as its image."""

    def __init__(self, network: Network, weights: Losses) -> None:
        super().__init__()
        self.network, self.weights = network, weights

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The unweighted terms that are switched on, and their weighted `total`."""
        features = batch.inputs
        if not isinstance(features, Tokens):
            with autocast(features.device, training_precision(features.device)):
                features = self.network.backbone(features)
        terms = self._terms(features, batch)  # In float32, since distances and peaks need their digits.
        total = torch.stack([getattr(self.weights, name) * term for name, term in terms.items()]).sum()
        return terms | {"total": total}

    def _terms(self, features: Tokens, batch: Batch) -> dict[str, Tensor]:
        network, weights = self.network, self.weights
        copies = len(features.patches) // len(batch.labels)
        labels, maps, annotated = (torch.cat([tensor] * copies) for tensor in batch[1:])
        present, concepts = maps.any(2), network.concept_of[labels]
        terms = {"label": F.cross_entropy(network.class_logits(features), labels)}
        if weights.concept:
            logits = network.concept_logits(features)

            def by_concept(slots: Tensor) -> Tensor:
                return torch.zeros_like(logits).scatter_add(1, concepts, slots.to(logits.dtype)) > 0

            unknown = network.filled[labels] & ~annotated
            terms["concept"] = concept_loss(logits, by_concept(present), ~by_concept(unknown))
        if weights.saliency:
            terms["saliency"] = saliency_loss(network.concept_saliency(features, labels), maps, present) / maps.shape[2]
        if weights.contrast:
            anchors, positives = network.concept_features(features, maps)[present].tensor_split(2)
            names = network.name_of[concepts[present][: len(anchors)]]
            terms["contrast"] = contrast_loss(anchors, positives, names, weights.margin)
        return terms
