"""The baseline: logistic regression on a frozen backbone's features, tuned on the source."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score

from tide_train.data.encoder import Encoder
from tide_train.data.source import Example
from tide_train.model.network import Network

_INVERSE_PENALTIES = (1, 10, 100, 1000)
_FOLDS = 3


@torch.no_grad()
def fit_probe(network: Network, encoder: Encoder, examples: Sequence[Example]) -> None:
    """Set the class head. Cross-validation chooses its penalty, and whether it reads the CLS token, patches or both."""
    batches = encoder.stream([example.view for example in examples], "Tuning the probe")
    inputs = torch.cat([network.class_inputs(features) for _, features in batches]).cpu().numpy()
    labels, channels = np.array([example.label for example in examples]), network.backbone.channels
    patch = np.arange(inputs.shape[1]) < channels
    # Each half has a mean length of 1, so that one range of penalties suits every backbone.
    lengths = [np.linalg.norm(inputs[:, half], axis=1).mean() + 1e-9 for half in (patch, ~patch)]
    scale = 1 / np.where(patch, *lengths)
    halves = [patch] if patch.all() else [~patch, np.ones_like(patch), patch]
    inputs, choices = inputs * scale, [(inverse, read) for inverse in _INVERSE_PENALTIES for read in halves]

    def regression(inverse: float) -> LogisticRegression:
        return LogisticRegression(C=inverse, class_weight="balanced")

    def accuracy(choice: tuple[int, np.ndarray]) -> float:
        enough = np.bincount(labels)[labels] >= _FOLDS
        if len(set(labels[enough])) < 2:
            return 0
        model, rows = regression(choice[0]), inputs[enough][:, choice[1]]
        return cross_val_score(model, rows, labels[enough], cv=StratifiedKFold(_FOLDS)).mean()

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        inverse, read = max(choices, key=accuracy)  # A tie goes to the strongest penalty.
        fitted = regression(inverse).fit(inputs[:, read], labels)
    head, rows = network.class_head, len(fitted.coef_)  # For two classes there is one row, the second's.
    weight, bias = np.zeros(head.weight.shape), np.zeros(head.bias.shape)
    weight[-rows:, read], bias[-rows:] = fitted.coef_ * scale[read], fitted.intercept_
    head.weight.copy_(torch.from_numpy(weight))
    head.bias.copy_(torch.from_numpy(bias))
