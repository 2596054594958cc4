import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, Features, Value
from datasets import Image as ImageFeature
from huggingface_hub import DatasetCard, ModelCard
from PIL import Image

from tests.cards.markdown import rows, run_snippets, split, structure
from tests.hub import hub_fixture  # noqa: F401
from tests.schema.tiny import CONCEPTS, ROWS, TAIL, picture, write_images, write_tiny_set
from tide_annotate import push
from tide_cards import ModelFacts, Results, TrainedOn, dataset_card, model_card
from tide_schema import validate
from tide_schema.format import layout
from tide_schema.format.metadata import ConceptList, DatasetInfo, Provenance, Stage

AWKWARD = [
    "a|b \\| `c` *d* _e_ ~~f~~ <img src=x> [g](h) ![i](j) &amp; \\(k\\) $l$ {{ 1 }} :cat: #",
    "x\n---\nlicense: mit\n---\n```\n# y\r\n```python\nraise SystemExit\n```\u2028\"'",
    "no: 猫 🐈",
]


def check_join(names):
    image = Image.open(io.BytesIO(picture("photo/cat/a.png")))
    assert np.array_equal(names["image"], image) and list(names["masks"]) == ["ear"]
    assert np.array_equal(names["masks"]["ear"], Image.fromarray(TAIL).resize(image.size, Image.Resampling.NEAREST))
    assert names["item"]["key"] == "photo/cat/a.png"
    assert (len(names["maps"]), len(names["concepts"]), len(names["exemplars"])) == (5, 3, 2)


def test_the_card_states_what_the_set_holds(tmp_path):
    source = Stage(name="bundled", made_by="model-labelled")
    classes = [
        ConceptList(name=c, phrase=c, concepts=names, source=source, agreement=dict.fromkeys(names[1:], 0.5))
        for c, names in CONCEPTS.items()
    ]
    dataset = DatasetInfo(name="pets", terms="Research only.", citation="@misc{pets}")
    found = write_tiny_set(tmp_path, classes=classes, dataset=dataset, borrowed={"sketch": {"dog": ["snout"]}})
    card = dataset_card(found)
    assert split(card)[0]["configs"] == layout.dataset_configs(found.manifest)
    assert DatasetCard(card).data.license == "cc-by-4.0"
    for row in [
        ["not published", found.manifest.content_id[:12], "3", "3", "2", "8"],
        ["photo", "photo", "5", "6", "71%", "14%", "14%"],
        ["dog", classes[1].content_id[:12], "snout", "1", "-", "50%", "25%", "25%"],
        ["dog", "", "tail", "1", "0.50", "75%", "25%", "0%"],
        ["stone", classes[2].content_id[:12], "none", "", "", "", "", ""],
        ["sketch", "dog", "snout"],
        ["Concepts", "bundled", "model-labelled", "", "", ""],
    ]:
        assert row in rows(card)
    for words in ("made by a model", "not strictly single-source", "CC BY 4.0", "Research only.", "@misc{pets}"):
        assert words in card


def test_part_of_a_benchmark_does_not_pass_for_the_whole(tmp_path):
    for kind in ("builtin", "folder"):
        card = dataset_card(write_tiny_set(tmp_path / kind, dataset=DatasetInfo(name="pacs", kind=kind)))
        assert ("which has 9,991 images" in card) == (kind == "builtin")


def test_the_snippets_of_a_folder_run(hub, tmp_path):
    found = write_tiny_set(tmp_path / "set")
    places = {"path/to/set": found.folder, "path/to/images": write_images(tmp_path / "images")}
    check_join(run_snippets((found.folder / "README.md").read_text(), places))


def test_the_snippets_of_a_published_set_join_images_from_the_hub(hub, tmp_path):
    columns = [
        {"image": {"bytes": picture(key), "path": key.split("/")[2]}, "domain": key.split("/")[0], "label": label}
        for key, label in ((key, key.split("/")[1]) for key in reversed(ROWS))
    ]
    features = Features(image=ImageFeature(), domain=Value("string"), label=Value("string"))
    pq.write_table(Dataset.from_list(columns, features).data.table, tmp_path / "images.parquet")
    commit = hub.seed("user/images", {"data/train-00000-of-00001.parquet": (tmp_path / "images.parquet").read_bytes()})
    found = write_tiny_set(tmp_path / "set", dataset=DatasetInfo(name="user/images", kind="hub", revision=commit))
    push(found, "user/pets", version="1.0.0")
    check_join(run_snippets(hub.repo("user/pets").files()["README.md"].decode()))


def test_a_set_of_exemplars_alone(hub, tmp_path):
    found = write_tiny_set(tmp_path, {})
    card = dataset_card(found)
    validate(found)
    assert "no maps yet" in card and ["dog", "", "tail", "1", "-"] in rows(card)
    names = run_snippets(card, {"path/to/set": tmp_path})
    assert "maps" not in names and len(names["exemplars"]) == 2


def dataset_card_with(text, folder):
    stage = Stage(name=text, made_by=text, model=text, revision=text, settings={"prompt": text})
    found = write_tiny_set(
        folder,
        {f"{text}/{text}/a.png": {text: TAIL}},
        classes=[ConceptList(name=text, phrase=text, concepts=[text], source=stage)],
        dataset=DatasetInfo(name=text, terms=text, citation=text),
        provenance=Provenance(tool=text, quality=text),
        borrowed={text: {text: [text]}},
        exemplars=[],
    )
    validate(found)
    return dataset_card(found)


def model_card_with(text, folder):
    facts = ModelFacts(
        **dict.fromkeys(["tool", "recipe", "recipe_yaml", "backbone", "base_model", "base_license", "caveat"], text),
        seed=0,
        annotations=TrainedOn(DatasetInfo(name=text, terms=text, citation=text), "0" * 64, text),
        sources=[text],
        images={text: 1},
        concepts={text: [text]},
        missing_classes=[text],
        results=Results([["a", "b", "c"], [text] * 3], text, [f"{text}."]),
    )
    return model_card(facts, "user/model", "cc-by-4.0")


@pytest.mark.parametrize("text", AWKWARD)
@pytest.mark.parametrize(("make", "kind"), [(dataset_card_with, DatasetCard), (model_card_with, ModelCard)])
def test_what_users_wrote_stays_text(tmp_path, make, kind, text):
    card = make(text, tmp_path / "awkward")
    assert structure(card) == structure(make("plain", tmp_path / "plain"))
    assert [" ".join(text.split())] * 3 in rows(card)
    assert kind(card).data.to_dict() == split(card)[0] and split(card)[0]["license"] == "cc-by-4.0"
    for token in split(card)[1]:
        if token.info == "python":
            compile(token.content, "card", "exec")
