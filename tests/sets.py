"""Sets and folders for tests, made without a model."""

import io

import numpy as np

from tide_schema import SetWriter, open_set
from tide_schema.format.metadata import ConceptList, Provenance, Stage
from tide_schema.format.records import Annotation, Exemplar, Mark
from tide_schema.images import sample
from tide_schema.images.pictures import identify
from tide_schema.images.sources import list_images


def encoded(picture, format="PNG", **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def sample_truth(key):
    """The true masks of a sample image, by concept."""
    domain, label, name = key.split("/")
    return sample.draw(domain, label, int(name.split(".")[0]))[1]


def write_sample_folder(folder, domains=sample.DOMAINS, classes=tuple(sample.CONCEPTS), count=3):
    """The sample's images as <domain>/<class>/NNN.png."""
    for file in list_images("sample").files:
        if file.domain in domains and file.label in classes and int(file.key[-7:-4]) < count:
            (folder / file.key).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.key).write_bytes(file.read())
    return folder


def write_sample_set(folder, edit=lambda annotation: annotation, **options):
    """The sample with its true masks. `edit` may change each annotation, or return None to drop it."""
    listing = list_images("sample")
    source = Stage(name="bundled", made_by="drawn by code")
    classes = [
        ConceptList(name=label, phrase=label, concepts=list(concepts), source=source)
        for label, concepts in sorted(sample.CONCEPTS.items())
    ]
    exemplars = [
        Exemplar(
            label=file.label,
            source="dataset",
            key=file.key,
            domain=file.domain,
            marks={name: Mark(sample_truth(file.key)[name]) for name in sample.CONCEPTS[file.label]},
            **vars(identify(file.read())),
        )
        for file in listing.files
        if file.key.endswith("000.png")
    ]
    provenance = Provenance(tool="tests", exemplars=[source], matcher=Stage(name="truth"))
    defaults = {"dataset": listing.info, "classes": classes, "provenance": provenance, "exemplars": exemplars}
    random = np.random.default_rng(0)
    with SetWriter(folder, **defaults | options) as writer:
        for file in listing.files:
            concepts, truth = sample.CONCEPTS[file.label], sample_truth(file.key)
            confidence = random.uniform(0.2, 1, len(concepts)).astype(np.float32)
            masks = np.stack([truth[concept] for concept in concepts])
            if annotation := edit(Annotation(file.record(), tuple(concepts), masks, confidence)):
                writer.add(annotation)
    return open_set(folder)
