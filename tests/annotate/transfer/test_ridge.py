from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.annotate.transfer.scenes import CONCEPTS, guide, iou, point, sample, scene
from tide_annotate.transfer.interface import Embedded
from tide_annotate.transfer.ridge import Ridge
from tide_schema.format.records import Mark


def ious(guides, concepts=CONCEPTS, images=6):
    view, truth = scene(50, concepts)
    masks = Ridge().fit(concepts, guides, sample(images, parts=concepts))([view])[0].masks
    return np.array([iou(mask, truth[concept]) for mask, concept in zip(masks, concepts, strict=True)])


def loose_box(mask):
    (top, left), (bottom, right) = np.argwhere(mask)[[0, -1]]
    box = np.zeros_like(mask)
    box[top : bottom + 1, max(left - 48, 0) : right + 48] = True
    return Mark(box, "box")


@pytest.mark.parametrize("mark", [Mark, point, loose_box])
def test_every_kind_of_mark_gives_the_whole_part(mark):
    assert ious([guide(seed, mark=mark) for seed in range(2)]).min() > 0.85


def test_a_concept_may_lie_within_another():
    concepts = ["head", "eye", "body"]
    assert ious([guide(seed, parts=concepts) for seed in range(2)], concepts).min() > 0.8


@pytest.mark.parametrize("images", [sample(), sample(parts=["head", "body"]), []], ids=["usual", "lacking", "none"])
def test_a_missing_part_is_not_visible(images):
    view, _ = scene(50, ["head", "body"])
    match = Ridge().fit(CONCEPTS, [guide(0), guide(1)], images)([view])[0]
    assert match.masks.any(axis=(1, 2)).tolist() == [True, True, False]
    assert match.confidence[2] > 0


def test_a_vague_map_is_trusted_less():
    view, _ = scene(50)
    blurred = torch.nn.functional.avg_pool2d(view.grid.permute(2, 0, 1), 3, 1, 1).permute(1, 2, 0)
    sharp, vague = Ridge().fit(CONCEPTS, [guide(0)], sample())([view, Embedded(Image.new("RGB", (99, 99)), blurred)])
    assert vague.masks.any(axis=(1, 2)).all() and (vague.confidence < sharp.confidence).all()


def test_the_sample_teaches_a_look_that_no_guide_has():
    def restyled(seed, strength):
        view, truth = scene(seed)
        head = torch.from_numpy(truth["head"][8::16, 8::16])
        view.grid[head] += strength * torch.randn(48, generator=torch.Generator().manual_seed(1))
        return view

    images, strange = [restyled(100 + seed, 1.5) for seed in range(6)], restyled(50, 8)
    untaught, taught = (Ridge().fit(CONCEPTS, [guide(0)], some)([strange])[0] for some in ([], images))
    truth = scene(50)[1]["head"]
    assert iou(untaught.masks[0], truth) < 0.7 < 0.85 < iou(taught.masks[0], truth)


def test_the_stage_records_the_settings():
    assert Ridge().stage != replace(Ridge(), rounds=1).stage
