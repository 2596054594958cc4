"""A set of a few rows, with every state of a concept, that a test can vary."""

import numpy as np
from PIL import Image

from tests.sets import encoded
from tide_cards import dataset_card
from tide_schema import SetWriter, open_set
from tide_schema.format.metadata import ConceptList, DatasetInfo, Provenance, Stage
from tide_schema.format.records import MAP_SIZE, Annotation, Exemplar, ImageRecord, Mark
from tide_schema.images.pictures import identify


def box(top, left, side):
    mask = np.zeros((MAP_SIZE, MAP_SIZE), bool)
    mask[top : top + side, left : left + side] = True
    return mask


def picture(name):
    """Noise, whose size and pixels follow from the name."""
    random = np.random.default_rng(list(name.encode()))
    return encoded(Image.fromarray(random.integers(0, 256, (*random.integers(20, 60, 2), 3), np.uint8)))


def exemplar(key, source="dataset", **marks):
    place = {"domain": key.split("/")[0]} if source == "dataset" else {"picture": picture(key)}
    marks = {name: Mark(mask) for name, mask in marks.items()}
    return Exemplar(label="dog", source=source, key=key, marks=marks, **place, **vars(identify(picture(key))))


SNOUT, TAIL, HIDDEN = box(10, 20, 40), box(150, 100, 30), box(0, 0, 0)
CONCEPTS = {"cat": ["ear"], "dog": ["snout", "tail"], "stone": []}
ROWS = {
    "photo/cat/a.png": {"ear": TAIL},
    "photo/dog/both.png": {"snout": SNOUT, "tail": TAIL},
    "photo/dog/hidden.png": {"snout": HIDDEN, "tail": TAIL},
    "photo/dog/unknown.png": {"tail": TAIL},
    "photo/stone/a.png": {},
    "sketch/dog/a.png": {"snout": SNOUT, "tail": HIDDEN},
}
EXEMPLARS = [exemplar("photo/dog/both.png", snout=SNOUT), exemplar("dog/mine.png", "own", tail=TAIL)]


def write_images(folder, rows=ROWS):
    for key in rows:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(picture(key))
    return folder


def write_tiny_set(folder, rows=ROWS, concepts=CONCEPTS, pictures=None, borrowed=None, **options):
    """`pictures` maps a key to the name of its picture, which is otherwise the key."""
    source = Stage(name="file", made_by="user")
    defaults = {
        "dataset": DatasetInfo(name="pets"),
        "classes": [ConceptList(name=c, phrase=c, concepts=names, source=source) for c, names in concepts.items()],
        "provenance": Provenance(tool="tests"),
        "exemplars": EXEMPLARS,
        "card": dataset_card,
    }
    with SetWriter(folder, **defaults | options) as writer:
        writer.borrowed = borrowed or {}
        for key, maps in rows.items():
            domain, *split, label, _ = key.split("/")
            found = identify(picture((pictures or {}).get(key, key)))
            image = ImageRecord(key=key, domain=domain, label=label, split=next(iter(split), None), **vars(found))
            masks = np.array([*maps.values()], bool).reshape(-1, MAP_SIZE, MAP_SIZE)
            writer.add(Annotation(image, tuple(maps), masks, np.full(len(maps), 0.75, np.float32)))
    return open_set(folder)


def contents(annotations):
    """Every map of a set, in a form that compares."""
    rows = (row for name in annotations.domains for row in annotations.domain(name))
    return {row.image.key: (row.concepts, np.packbits(row.masks).tobytes()) for row in rows}
