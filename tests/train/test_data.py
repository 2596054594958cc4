from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.sets import encoded, write_sample_set
from tests.train.tiny import FROZEN, TUNED, tiny_network
from tide_schema import TideError, open_set
from tide_schema.images import ImageFile
from tide_train import fit
from tide_train.data.batches import BatchLoader
from tide_train.data.drawings import DrawnExample
from tide_train.data.encoder import Encoder
from tide_train.data.parts import choose_part
from tide_train.data.source import read_source
from tide_train.data.views import MIRRORED, PLAIN, UNSEEN, ImageView, pool_maps, restyle, square


@pytest.fixture(scope="module")
def source(sample_set):
    return read_source(open_set(sample_set), ["shaded"], None, TUNED)


def test_crops_and_mirrors_move_the_maps_with_the_image(source):
    from PIL import Image

    def painted(example):
        picture = encoded(Image.fromarray(example.domain[example.row].masks[0]))
        return replace(example, file=replace(example.file, origin=lambda: picture))

    settings = TUNED.edited(image_size=224, views=["quantise"], schedule={"batch_size": 16})
    network = tiny_network(settings, source.concepts)
    batches = BatchLoader(list(map(painted, source.train)), network, None, settings, 0)
    batch = batches[0]
    shown = torch.nn.functional.avg_pool2d(batch.inputs[:, :1] / 255, 32).flatten(1)
    assert batch.maps[:, 0].max() > 0.5
    torch.testing.assert_close(shown, batch.maps[:, 0].repeat(2, 1), atol=0.05, rtol=0)


def test_processes_share_out_the_batch_of_one(source):
    network = tiny_network(TUNED, source.concepts)
    common = source.train, network, None, TUNED, 0
    whole = BatchLoader(*common)[7]
    for process in range(2):
        assert torch.equal(BatchLoader(*common, process, 2)[7].inputs, whole.inputs[process::2])
    assert not torch.equal(BatchLoader(*common[:-1], 1)[7].inputs, whole.inputs)


def test_views_differ_and_training_cannot_use_those_of_calibration(source):
    pixels = square(source.train[0].file.load(), 96)
    styled = [restyle(pixels, view) for view in (PLAIN, *set(TUNED.views), *UNSEEN)]
    assert {(view.shape, view.dtype) for view in styled} == {((96, 96, 3), np.dtype(np.uint8))}
    assert len({view.tobytes() for view in styled}) == len(styled)
    for view in UNSEEN:
        with pytest.raises(TideError, match="views"):
            TUNED.edited(views=[view])


def test_a_datasets_own_splits_are_kept(tmp_path):
    def split(annotation):
        name = {"000": "test", "001": "val", "002": "val"}.get(annotation.image.key[-7:-4], "train")
        return replace(annotation, image=replace(annotation.image, split=name))

    found = read_source(write_sample_set(tmp_path, split), ["sketch"], None, TUNED)
    assert [example.record.split for example in found.train] == ["train"] * 20
    assert [example.record.split for example in found.held_out] == ["val"] * 8


def test_parts_are_fixed_and_apart():
    files = [ImageFile(f"a/b/{n}.jpg", "a", "b", None, bytes) for n in range(1000)]
    design, report = (choose_part(files, part, None) for part in ("design", "report"))
    assert len(design) + len(report) == len({*design, *report}) == 1000
    assert 170 < len(design) < 230
    assert choose_part(reversed(files), "report", 50) == report[:50]


def test_the_cache_spares_the_backbone_and_mends_itself(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path))
    backbone, passes = tiny_network(FROZEN).backbone, []
    backbone.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
    views = [ImageView(example.file, view) for example in source.train[:2] for view in (PLAIN, "blur")]
    cold = Encoder(backbone, 96, cached=True).encode(views)
    assert torch.equal(Encoder(backbone, 96, cached=True).encode(views).patches, cold.patches)
    next((tmp_path / "features").iterdir()).write_bytes(b"")
    torch.testing.assert_close(
        Encoder(backbone, 96, cached=True).encode(views).patches, cold.patches, atol=0.01, rtol=0.01
    )
    assert passes == [4, 1]
    other = Encoder(tiny_network(FROZEN, seed=1).backbone, 96, cached=True).encode(views)
    assert not torch.allclose(other.patches, cold.patches, atol=0.1)


def test_the_cache_stays_within_its_bound(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path))
    monkeypatch.setenv("TIDE_FEATURE_CACHE_GB", "0.00001")
    encoder = Encoder(tiny_network(FROZEN).backbone, 96, cached=True)
    assert len(encoder.encode([ImageView(example.file) for example in source.train]).patches) == len(source.train)
    assert 5000 < sum(path.stat().st_size for path in (tmp_path / "features").iterdir()) <= 10_000


def test_balanced_batches_draw_a_rare_class_as_often_as_a_common_one(source):
    examples = [each for each in source.train if each.label == 0] * 9 + [
        each for each in source.train if each.label == 1
    ]
    shares = {}
    for balanced in (True, False):
        settings = TUNED.edited(image_size=32, schedule={"balanced": balanced, "batch_size": 140})
        network = tiny_network(settings, source.concepts)
        shares[balanced] = BatchLoader(examples, network, None, settings, 0)[0].labels.float().mean()
    assert shares == {True: pytest.approx(0.5, abs=0.1), False: pytest.approx(0.1)}


def test_fine_tuning_draws_drawings_by_their_weight_and_moves_their_maps_with_them(sample_set, source):
    marked = next(each for each in open_set(sample_set).exemplars if each.label == source.classes[0])
    mask = np.zeros((224, 224), bool)
    mask[40:150, 20:90] = True
    red = Image.fromarray(np.uint8(mask[..., None] * [255, 0, 0]))
    name = source.concepts[0][0]
    exemplar = replace(marked, marks={name: replace(next(iter(marked.marks.values())), mask=mask)})
    file = ImageFile("drawn", "", marked.label, None, memoryview(encoded(red)).tobytes)
    drawings = [DrawnExample(ImageView(file, PLAIN, way), 0, 1.75, exemplar) for way in (PLAIN, MIRRORED)]
    settings = TUNED.edited(image_size=224, views=(), losses={"contrast": 0}, schedule={"batch_size": 120})
    images = [each for each in source.train if each.label == 0]
    batch = BatchLoader([*images, *drawings], tiny_network(settings, source.concepts), None, settings, 0)[0]
    drawn = batch.inputs[:, 1].amax((1, 2)) == 0
    assert drawn.float().mean() == pytest.approx(3.5 / (3.5 + len(images)), abs=0.1)
    shown = torch.nn.functional.avg_pool2d(batch.inputs[drawn, :1] / 255, 32).flatten(1)
    torch.testing.assert_close(shown, batch.maps[drawn, 0], atol=0.05, rtol=0)


def test_a_recipe_that_is_named_for_drawings_refuses_a_set_without_them(sample_set, tmp_path):
    with pytest.raises(TideError, match="--generator svg"):
        fit(sample_set, out=tmp_path, recipe="paper-drawings")


def test_the_seed_picks_the_training_images_but_not_the_held_out_ones(sample_set):
    sources = [
        read_source(open_set(sample_set), ["shaded"], None, FROZEN.edited(images_per_class=3), seed)
        for seed in (0, 1, 2)
    ]
    train, held_out = (
        [{each.file.key for each in getattr(s, part)} for s in sources] for part in ("train", "held_out")
    )
    assert [len(keys) for keys in train] == [12] * 3 and not train[0] & train[1]
    assert held_out[0] == held_out[1] == held_out[2] and not held_out[0] & set.union(*train)


def test_both_ways_of_pooling_maps_agree():
    masks = np.random.default_rng(0).random((3, 224, 224)) < 0.3
    np.testing.assert_allclose(pool_maps(masks, 16), pool_maps(masks, 16, (0, 0, 1, 1 - 1e-9)), atol=1e-5)
    assert pool_maps(masks[:0], 16).shape == (0, 16, 16)
