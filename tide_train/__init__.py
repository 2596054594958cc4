"""Train, sign and correct TIDE models from an annotation set."""

from typing import TYPE_CHECKING

from tide_schema.runtime import lazy_exports

if TYPE_CHECKING:
    from tide_train.evaluation.benchmark import benchmark
    from tide_train.evaluation.evaluate import evaluate
    from tide_train.inference.classifier import Classifier, from_pretrained
    from tide_train.inference.export import export
    from tide_train.inference.predict import Prediction, predict
    from tide_train.model.signatures import Signatures
    from tide_train.publishing import push
    from tide_train.recipes import Recipe, recipe
    from tide_train.runs import Run, open_run
    from tide_train.training.fit import fit
    from tide_train.training.losses import concept_loss, contrast_loss, saliency_loss
    from tide_train.training.sign import sign
else:
    __getattr__ = lazy_exports(
        {
            "Classifier": "tide_train.inference.classifier",
            "Prediction": "tide_train.inference.predict",
            "Recipe": "tide_train.recipes",
            "Run": "tide_train.runs",
            "Signatures": "tide_train.model.signatures",
            "benchmark": "tide_train.evaluation.benchmark",
            "concept_loss": "tide_train.training.losses",
            "contrast_loss": "tide_train.training.losses",
            "evaluate": "tide_train.evaluation.evaluate",
            "export": "tide_train.inference.export",
            "fit": "tide_train.training.fit",
            "from_pretrained": "tide_train.inference.classifier",
            "open_run": "tide_train.runs",
            "predict": "tide_train.inference.predict",
            "push": "tide_train.publishing",
            "recipe": "tide_train.recipes",
            "saliency_loss": "tide_train.training.losses",
            "sign": "tide_train.training.sign",
        }
    )

__all__ = [
    "Classifier",
    "Prediction",
    "Recipe",
    "Run",
    "Signatures",
    "benchmark",
    "concept_loss",
    "contrast_loss",
    "evaluate",
    "export",
    "fit",
    "from_pretrained",
    "open_run",
    "predict",
    "push",
    "recipe",
    "saliency_loss",
    "sign",
]
