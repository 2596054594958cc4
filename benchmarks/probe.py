"""A tuned linear probe on a frozen backbone: the baseline for the default recipe. Prints a line of JSON a source.

    python benchmarks/probe.py SET [--backbone dinov2-base] [--data DIR]

Logistic regression with balanced classes, on all of a source's training images. Its input and its penalty are tuned
twice: on the held-out source images, and on the targets' design fifths. Both are tested on the other four fifths.
"""

import json
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
import typer
from sklearn.linear_model import LogisticRegression

from tide_schema import open_set
from tide_schema.images.join import dataset_of
from tide_train import recipe
from tide_train.data.encoder import Encoder
from tide_train.data.parts import choose_part
from tide_train.data.source import read_source
from tide_train.data.views import ImageView
from tide_train.evaluation.measure import auroc as area_under_roc
from tide_vision import choose_device, load_backbone

INPUTS = {"token": [0], "mean patch": [1], "both": [0, 1]}
INVERSE_PENALTIES = (0.01, 0.1, 1, 10, 100, 1000)


def main(annotations: str, backbone: str = "dinov2-base", data: Path | None = None) -> None:
    opened, settings = open_set(annotations), recipe().edited(images_per_class=None)
    files, size = dataset_of(opened, data).files, settings.image_size
    encoder = Encoder(load_backbone(backbone, size, pretrained=True).to(choose_device(None)).eval(), size, cached=True)
    batches = encoder.stream([ImageView(file) for file in files], "Reading images")
    vectors = torch.cat([torch.stack([features.token, features.patches.mean(1)], 1) for _, features in batches])
    vectors, labels = F.normalize(vectors, dim=2).cpu().numpy(), np.array([file.label for file in files])
    row_of = {file.key: row for row, file in enumerate(files)}

    def rows(domain, part):
        return [row_of[file.key] for file in choose_part((f for f in files if f.domain == domain), part, None)]

    for name in opened.domains:
        source, targets = read_source(opened, [name], data, settings), [d for d in opened.domains if d != name]
        train, held_out = ([row_of[each.file.key] for each in part] for part in (source.train, source.held_out))
        design, report = ({target: rows(target, part) for target in targets} for part in ("design", "report"))
        tried = []
        for (inputs, columns), inverse in product(INPUTS.items(), INVERSE_PENALTIES):
            x = vectors[:, columns].reshape(len(files), -1)
            model = LogisticRegression(C=inverse, class_weight="balanced", max_iter=500).fit(x[train], labels[train])
            hits = model.predict(x) == labels
            scores = {"source": hits[held_out].mean(), "design": fmean(hits[each].mean() for each in design.values())}
            accuracy = {target: hits[each].mean() for target, each in report.items()}
            softmax = model.predict_proba(x).max(1)
            auroc = {target: area_under_roc(softmax[each], hits[each]) for target, each in report.items()}
            tried.append((scores, {"input": inputs, "C": inverse, "targets": accuracy, "auroc": auroc}))
        for tuned_on in ("source", "design"):
            best = max(tried, key=lambda each: each[0][tuned_on])[1]
            print(json.dumps({"backbone": backbone, "source": name, "tuned_on": tuned_on, **best}), flush=True)


if __name__ == "__main__":
    typer.run(main)
