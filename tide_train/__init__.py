"""Train, sign and correct TIDE models from an annotation set."""

from typing import TYPE_CHECKING

from tide_schema.runtime import lazy_exports

if TYPE_CHECKING:
    from tide_train.evaluation.benchmark import benchmark
    from tide_train.evaluation.evaluate import evaluate
    from tide_train.inference.classifier import Classifier, from_pretrained
    from tide_train.inference.predict import predict
    from tide_train.publishing import push
    from tide_train.recipes import Recipe, recipe
    from tide_train.runs import Run, open_run
    from tide_train.training.fit import fit
    from tide_train.training.sign import sign
else:
    __getattr__ = lazy_exports(
        {
            "Classifier": "tide_train.inference.classifier",
            "Recipe": "tide_train.recipes",
            "Run": "tide_train.runs",
            "benchmark": "tide_train.evaluation.benchmark",
            "evaluate": "tide_train.evaluation.evaluate",
            "fit": "tide_train.training.fit",
            "from_pretrained": "tide_train.inference.classifier",
            "open_run": "tide_train.runs",
            "predict": "tide_train.inference.predict",
            "push": "tide_train.publishing",
            "recipe": "tide_train.recipes",
            "sign": "tide_train.training.sign",
        }
    )

__all__ = [
    "Classifier",
    "Recipe",
    "Run",
    "benchmark",
    "evaluate",
    "fit",
    "from_pretrained",
    "open_run",
    "predict",
    "push",
    "recipe",
    "sign",
]
