"""The reasons that a run gives: in Python, in pictures and in ONNX."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from tests.sets import encoded, write_sample_set
from tests.train.tiny import DEFAULT, TUNED, differing, tensors
from tide_schema import TideError, open_set
from tide_schema.images import identify, sample
from tide_train import benchmark, export, fit, from_pretrained, open_run, predict
from tide_train.data.drawings import read_drawings
from tide_train.data.source import read_source
from tide_train.inference.classifier import WHOLE
from tide_train.inference.examples import TrainingExamples

PICTURES = [sample.draw("shaded", label, 0)[0].convert("RGB") for label in sample.CONCEPTS]


@pytest.fixture(autouse=True)
def exact(default_run, frozen_run, tuned_run, monkeypatch):
    """Other modules share the runs, so those are fitted before the precision changes."""
    monkeypatch.setenv("TIDE_PRECISION", "float32")


@pytest.mark.parametrize("run", ["default_run", "frozen_run", "tuned_run"])
def test_contributions_add_up_to_the_scores_that_decide(run, request):
    model = from_pretrained(request.getfixturevalue(run))
    pixels = torch.from_numpy(np.stack([picture.resize((96, 96)) for picture in PICTURES])).permute(0, 3, 1, 2)
    scores = model.network.class_logits(model.network.backbone(pixels)) if run == "tuned_run" else model(pixels)
    for said, (best, labels) in zip(
        predict(model, pixels, correction="none"), zip(*scores.topk(2), strict=True), strict=True
    ):
        assert [said.label, said.runner_up] == [model.classes[label] for label in labels]
        sums = [sum(terms.values()) for terms in (said.contributions, said.runner_up_contributions)]
        assert sums == pytest.approx(best.tolist(), abs=1e-3) and said.score == pytest.approx(sums[0], abs=1e-3)
        assert list(said.contributions) == [*said.maps, WHOLE] == [*model.concepts[labels[0]], WHOLE]


def test_the_default_keeps_nothing_that_does_not_decide(default_run):
    assert not [name for name in tensors(default_run) if "head" in name or name == "concepts"]
    model = from_pretrained(default_run)
    (before,) = predict(model, PICTURES[0], correction="none")
    signatures, label = model.decider.signatures, model.classes.index(before.label)
    signatures.locators[signatures.locator_of[label, 0]] *= -1
    verdict = model.classify(PICTURES[:1], "none")[0]
    after = verdict.final if verdict.final.labels == label else verdict.rival
    changed = [
        abs(a - b) > 1e-3 for a, b in zip(before.contributions.values(), after.contributions.tolist(), strict=False)
    ]
    moved = [(old.flatten() != new.numpy()).any() for old, new in zip(before.maps.values(), after.maps, strict=False)]
    assert changed[:3] == moved == [True, False, False]


def test_the_part_that_separates_is_set_against_the_rivals_of_that_name(default_run):
    model = from_pretrained(default_run)
    model.concepts[:2] = ["beak", "wing", "crest"], ["wing", "beak", "tail"]
    verdict = model.classify(PICTURES[:1])[0]

    def separation(ours, theirs):
        final = verdict.final._replace(labels=0, contributions=torch.tensor(ours))
        return model.separation(
            replace(verdict, final=final, rival=final._replace(labels=1, contributions=torch.tensor(theirs)))
        )

    assert separation([9, 5, 3, 2], [2, 8, 3, 1]) == ("wing", 3)
    assert separation([9, 5, 7, 2], [2, 8, 3, 1]) == ("crest", 4)
    assert separation([9, 5, 3, 9], [2, 8, 3, 1]) == ("wing", 3), "the whole picture is no part"


def test_every_kind_of_image_gives_the_same_answer(default_run, tmp_path):
    model, picture = from_pretrained(default_run), PICTURES[0]
    picture.save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    array = np.array(picture)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    kinds = [tmp_path / "upright.png", picture, Image.open(tmp_path / "turned.png"), array, array / 255, array[None]]
    kinds += [tensor, (tensor / 255).requires_grad_(), torch.stack([tensor, tensor]), tensor.permute(1, 2, 0)]
    first, *others = predict(model, kinds)
    assert [each.score for each in others] == pytest.approx([first.score] * 10, abs=1e-2)
    assert others[0].image == "image 2" and "maps" not in json.loads(first.json())
    for wrong, message in ((array * 1.0, "from 0 to 1"), (np.zeros((5, 6, 7)), "channels"), (7, "not int")):
        with pytest.raises(TideError, match=message):
            predict(model, wrong)


def test_the_nearest_example_of_a_training_image_is_itself_and_a_published_run_has_none(
    default_run, sample_set, tmp_path
):
    model = from_pretrained(default_run)
    example = read_source(open_set(sample_set), ["cartoon"], None, DEFAULT).train[3]
    picture, examples = example.file.load(), TrainingExamples(model)
    verdict = model.classify([picture], "none")[0]
    own = verdict.final if verdict.final.labels == example.label else verdict.rival
    assert examples.nearest(own, 0, 3)[0].tobytes() == examples._crop(example, int(own.maps[0].argmax())).tobytes()
    published = shutil.copytree(default_run, tmp_path / "run", ignore=shutil.ignore_patterns(".locations.json"))
    full, bare = (predict(run, picture, explain=tmp_path / str(n))[0] for n, run in enumerate([model, published]))
    assert Image.open(full.explanation).height > Image.open(bare.explanation).height + 140


def test_algorithm_1_works_without_heads(default_run):
    said = predict(default_run, sample.draw("sketch", "car", 0)[0], correction="paper")[0]
    assert said.flagged and said.rounds and said.rounds[0]["concepts"] != said.concepts


def test_drawings_are_trained_on_and_every_result_says_so(sample_set, default_run, tmp_path):
    def drawn(label, number):
        picture = encoded(sample.draw("sketch", label, number)[0])
        marked = next(each for each in open_set(sample_set).exemplars if each.label == label)
        changes = {"source": "generated", "domain": None, "key": f"{label}/{number}.png", "picture": picture}
        return replace(marked, **changes, **vars(identify(picture)))

    shared = drawn("house", 0)
    exemplars = [
        drawn("car", 0),
        drawn("fish", 0),
        drawn("flower", 1),
        drawn("house", 1),
        shared,
        replace(drawn("flower", 0), picture=shared.picture, **vars(identify(shared.picture))),
    ]
    annotations = write_sample_set(tmp_path / "set", exemplars=exemplars)
    source = read_source(annotations, ["cartoon"], None, DEFAULT)
    plain, mirrored = source.drawings[:2]
    assert [each.label for each in source.drawings] == [0, 0, 1, 1, 2, 2, 3, 3], (
        "one that serves two classes is left out"
    )
    assert 2 * plain.weight / (2 * plain.weight + 7) == pytest.approx(DEFAULT.drawings)
    assert (plain.maps(["door"], 1, 7)[0][..., ::-1] == mirrored.maps(["door"], 1, 7)[0]).all()
    mapped = {name: set(sample.CONCEPTS[name]) for name in source.classes}
    assert read_drawings(annotations, source.classes, Counter(range(4)), 0.2, mapped)
    del mapped["car"]  # Its drawings then serve no source image, and the others would draw every sketch to them.
    assert not read_drawings(annotations, source.classes, Counter(range(4)), 0.2, mapped)
    table = benchmark(annotations, out=tmp_path, recipe=DEFAULT, source="cartoon", limit=2, report=False)
    run = open_run(tmp_path / "small-test_resnet/cartoon-0")
    assert all("4 of the set's drawings" in str(text) for text in (run, run.evaluation, table))
    assert "signatures.parts.means" in differing(run.folder, default_run) and "drawings" not in str(
        open_run(default_run)
    )


@pytest.mark.parametrize("settings", [DEFAULT, TUNED.edited(share_concepts=False)], ids=["default", "paper"])
def test_a_familys_part_has_one_locator_and_a_signature_for_each_class(settings, sample_set, tmp_path):
    parts, kin = ("one", "two", "three"), ("car", "house")
    classes = [
        each.model_copy(update={"concepts": list(parts), "family": "built" if each.name in kin else None})
        for each in open_set(sample_set).classes
    ]
    annotations = write_sample_set(
        tmp_path / "set", lambda a: replace(a, concepts=parts), classes=classes, exemplars=[]
    )
    model = from_pretrained(fit(annotations, out=tmp_path / "run", recipe=settings.edited(selection={"threshold": 0})))
    signatures = model.decider.signatures
    assert model.info.families == ["built", None, None, "built"]
    assert (len(signatures.locators), len(model.network.name_of), len(signatures.parts.means)) == (9, 9, 12)


def test_onnx_gives_the_same_classes_contributions_and_maps(default_run, tmp_path):
    run = default_run
    path = export(run, out=tmp_path / "new" / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    facts = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert b"site-packages" not in path.read_bytes() and b"tide_train/" not in path.read_bytes()
    for pixels in (
        np.stack([picture.resize((200, 130)) for picture in PICTURES]),
        np.array(PICTURES[0].resize((96, 96)))[None],
    ):
        outputs = zip(*session.run(None, {"pixels": pixels}), strict=True)
        for said, output in zip(predict(run, pixels, correction="none"), outputs, strict=True):
            label, index, confidence, unknown, scores, contributions, maps = output
            assert label == said.label == facts["classes"][index] and facts["concepts"][index] == list(said.maps)
            assert [confidence, unknown] == pytest.approx([said.confidence, said.unknown], abs=0.03)
            assert [scores[index], contributions[index, -1]] == pytest.approx(
                [said.score, said.contributions[WHOLE]], abs=0.3
            )
            np.testing.assert_allclose(maps[: len(said.maps)], list(said.maps.values()), atol=0.1)
    with pytest.raises(TideError, match=r"ends in \.onnx"):
        export(run, out=run / "model.safetensors")
