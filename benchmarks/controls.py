"""Two copies of a set whose maps mean less, to show what the concepts add. Benchmark them like any set.

    python benchmarks/controls.py SET OUT [--backbone dinov2-base] [--data DIR]

OUT/shuffled gives each image the maps of another of its class and domain. OUT/clusters has, in place of a class's
concepts, as many k-means clusters of the backbone's patches, found in each domain alone.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import typer
from sklearn.cluster import KMeans

from tide_schema import SetWriter, open_set
from tide_schema.format.metadata import Provenance, Stage
from tide_schema.format.records import MAP_SIZE, Annotation
from tide_schema.images.join import find_images
from tide_train import recipe
from tide_train.data.encoder import Encoder
from tide_train.data.views import ImageView
from tide_vision import choose_device, load_backbone

FITTED_PATCHES = 5000


def clusters(encoder, files, count, random):
    """(image, patch): each patch's cluster."""
    batches = encoder.stream([ImageView(file) for file in files], f"Clustering {files[0].domain}/{files[0].label}")
    patches = torch.cat([F.normalize(features.patches, dim=2).cpu() for _, features in batches]).flatten(0, 1).numpy()
    model = KMeans(count, n_init=3, random_state=0).fit(patches[random.permutation(len(patches))[:FITTED_PATCHES]])
    return model.predict(patches).reshape(len(files), -1)


def main(annotations: str, out: Path, backbone: str = "dinov2-base", data: Path | None = None) -> None:
    opened, size, random = open_set(annotations), recipe().image_size, np.random.default_rng(0)
    encoder = Encoder(load_backbone(backbone, size, pretrained=True).to(choose_device(None)).eval(), size, cached=True)
    names = {each.name: tuple(f"cluster {n + 1}" for n in range(len(each.concepts))) for each in opened.classes}
    side = encoder.backbone.side
    lines = np.arange(MAP_SIZE) * side // MAP_SIZE

    def writer(name, classes):
        provenance = Provenance(tool="controls.py", exemplars=[], matcher=Stage(name=name))
        return SetWriter(out / name, dataset=opened.manifest.dataset, classes=classes, provenance=provenance)

    renamed = [each.model_copy(update={"concepts": list(names[each.name])}) for each in opened.classes]
    with writer("shuffled", opened.classes) as shuffled, writer("clusters", renamed) as clustered:
        for table in map(opened.domain, opened.domains):
            by_class = defaultdict(list)
            for row, record in enumerate(table.images):
                by_class[record.label].append(row)
            for label, rows in by_class.items():
                records, count = [table.images[row] for row in rows], len(names[label])
                grids = clusters(encoder, find_images(opened, records, data), max(count, 1), random)
                for record, other, grid in zip(records, random.permutation(rows).tolist(), grids, strict=True):
                    shuffled.add(replace(table[other], image=record))
                    masks = grid.reshape(side, side)[np.ix_(lines, lines)] == np.arange(count)[:, None, None]
                    clustered.add(Annotation(record, names[label], masks, np.ones(count, np.float32)))


if __name__ == "__main__":
    typer.run(main)
