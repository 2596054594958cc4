from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.annotate.transfer.scenes import CONCEPTS, iou, point, sample, scene, support
from tide_annotate.transfer.hybrid import Hybrid
from tide_annotate.transfer.interface import Embedded, Support
from tide_annotate.transfer.presence import calibrate, evidence
from tide_schema.format import Mark


def ious(supports, concepts=CONCEPTS, images=6):
    query, truth = scene(50, concepts)
    masks = Hybrid().fit(concepts, supports, sample(images, parts=concepts))([query])[0].masks
    return np.array([iou(mask, truth[concept]) for mask, concept in zip(masks, concepts, strict=True)])


def loose_box(mask):
    (top, left), (bottom, right) = np.argwhere(mask)[[0, -1]]
    box = np.zeros_like(mask)
    box[top : bottom + 1, max(left - 48, 0) : right + 48] = True
    return Mark(box, "box")


@pytest.mark.parametrize("mark", [Mark, point, loose_box])
def test_every_kind_of_mark_gives_the_whole_part(mark):
    assert ious([support(seed, mark=mark) for seed in range(2)]).min() > 0.85


def test_a_concept_may_lie_within_another():
    concepts = ["head", "eye", "body"]
    assert ious([support(seed, parts=concepts) for seed in range(2)], concepts).min() > 0.8


@pytest.mark.parametrize("images", [sample(), sample(parts=["head", "body"]), []], ids=["showing", "lacking", "none"])
def test_a_missing_part_is_not_visible(images):
    query, _ = scene(50, ["head", "body"])
    match = Hybrid().fit(CONCEPTS, [support(0), support(1)], images)([query])[0]
    assert match.masks.any(axis=(1, 2)).tolist() == [True, True, False]
    assert match.confidence[2] > 0


def test_an_eye_that_is_marked_alone_leaves_no_hole_in_the_head():
    concepts = ["head", "eye", "body"]
    supports = [support(0, ["head", "body"], parts=concepts), support(1, ["eye"], parts=concepts)]
    assert ious(supports, concepts).min() > 0.8


def test_corrections_to_one_part_do_not_turn_the_others_into_background():
    assert ious([support(0), *(support(seed, ["body"]) for seed in range(1, 9))]).min() > 0.85


def test_a_part_that_the_sample_lacks_is_still_found_where_it_is_plain():
    match = Hybrid().fit(CONCEPTS, [support(seed) for seed in range(4)], sample(parts=["head", "body"]))
    query, truth = scene(50)
    assert iou(match([query])[0].masks[2], truth["tail"]) > 0.8


def look_alike(seed):
    """A scene whose tail is a thing that looks much like a head. It has no head."""
    image, masks = scene(seed, ["body"])
    donor, truth = scene(seed)
    cells = torch.from_numpy(truth["head"][8::16, 8::16])
    image.grid[cells] = donor.grid[cells] + 0.5 * torch.randn(48, generator=torch.Generator().manual_seed(1))
    return Embedded(donor.picture, image.grid), masks | {"tail": truth["head"]}


def test_parts_that_look_alike_compete():
    supports = [support(seed, parts=["head", "body"]) for seed in range(5)]
    supports += [Support(i, {n: Mark(m) for n, m in masks.items()}) for i, masks in map(look_alike, range(5, 10))]
    queries = [scene(50, ["head", "body"])[0], look_alike(51)[0]]
    found = [match.masks.any(axis=(1, 2)).tolist() for match in Hybrid().fit(CONCEPTS, supports, queries)(queries)]
    assert found == [[True, True, False], [False, True, True]]


def test_a_picture_said_to_lack_a_part_teaches_what_is_not_that_part():
    supports, query = [support(seed, parts=["head", "body"]) for seed in range(5)], look_alike(51)[0]
    denials = [Support(look_alike(seed)[0], {}, ["head"]) for seed in range(5, 9)]
    images = sample(parts=["head", "body"])
    found = [Hybrid().fit(["head", "body"], some, images)([query])[0] for some in (supports, supports + denials)]
    assert [match.masks[0].any() for match in found] == [True, False]


def test_it_can_be_fitted_where_gradients_are_off():
    with torch.inference_mode():
        assert ious([support(0)]).min() > 0.85


def test_a_vague_map_is_trusted_less():
    query, _ = scene(50)
    blurred = torch.nn.functional.avg_pool2d(query.grid.permute(2, 0, 1), 3, 1, 1).permute(1, 2, 0)
    sharp, vague = Hybrid().fit(CONCEPTS, [support(0)], sample())(
        [query, Embedded(Image.new("RGB", (99, 99)), blurred)]
    )
    assert vague.masks.any(axis=(1, 2)).all() and (vague.confidence < sharp.confidence).all()


def test_the_sample_teaches_a_look_that_no_support_has():
    def restyled(seed, strength):
        query, truth = scene(seed)
        head = torch.from_numpy(truth["head"][8::16, 8::16])
        query.grid[head] += strength * torch.randn(48, generator=torch.Generator().manual_seed(1))
        return query

    images, strange = [restyled(100 + seed, 3) for seed in range(6)], restyled(50, 8)
    untaught, taught = (one.fit(CONCEPTS, [support(0)], images)([strange])[0] for one in (Hybrid(rounds=0), Hybrid()))
    truth = scene(50)[1]["head"]
    assert iou(untaught.masks[0], truth) < 0.7 < 0.85 < iou(taught.masks[0], truth)


def test_the_stage_records_the_settings():
    assert Hybrid().stage != replace(Hybrid(), rounds=1).stage


def test_a_small_part_that_is_unlike_its_drawings_is_not_lost_to_the_whole_class():
    marks = dict.fromkeys(["wheel", "plate"], Mark(np.ones((224, 224), bool)))
    on_cars = torch.tensor([[0.96, 0.56], [1.0, 0.43], [1.07, 0.45]])
    found = {}
    for drawn in (True, False):
        supports = [Support(None, marks, drawn=drawn)] * 6
        weights = calibrate(list(marks), supports, torch.ones(6, 3, 2), on_cars.expand(60, 3, 2))
        found[drawn] = (evidence(on_cars, weights) >= 1).tolist()
    assert found == {True: [True, True], False: [True, False]}


def test_with_many_exemplars_a_rare_part_is_judged_by_its_evidence_alone():
    marks = dict.fromkeys(["wheel", "tailgate"], Mark(np.ones((224, 224), bool)))
    without, shown = (torch.tensor([[1.0, level]] * 3) for level in (0.2, 0.7))
    found = {}
    for count in (10, 20):
        weights = calibrate(
            list(marks), [Support(None, marks)] * count, torch.ones(count, 3, 2), without.expand(60, 3, 2)
        )
        found[count] = [bool(evidence(image, weights)[1] >= 1) for image in (without, shown)]
    assert found == {10: [False, False], 20: [False, True]}
