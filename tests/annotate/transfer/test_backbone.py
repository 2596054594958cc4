"""The features, with the real weights."""

import os
import subprocess
import sys
import threading

import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.vision.saved import KINDS, save_model
from tide_annotate.transfer.backbone import BackboneFeatures
from tide_annotate.transfer.presets import choose
from tide_schema.errors import TideError
from tide_schema.images import sample
from tide_vision import image_pool

CPU = torch.device("cpu")
MODEL, REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"


@pytest.fixture(scope="module")
def pictures():
    sizes = {"car": (112, 70), "fish": (56, 98), "house": (84, 84)}
    return [sample.draw("shaded", label, 0)[0].resize(size) for label, size in sizes.items()]


def small(device=CPU):
    return BackboneFeatures(device, patches=(1, 64), layers=(9, 12), zoom=1.001)


def test_the_grids_equal_those_of_transformers(pictures, monkeypatch):
    from transformers import AutoModel

    monkeypatch.setenv("TIDE_PRECISION", "float32")
    model = AutoModel.from_pretrained(MODEL, revision=REVISION)
    for view in small().describe(pictures, "thing"):
        pixels = (np.array(view.picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with torch.no_grad():
            states = model(torch.tensor(pixels).float().permute(2, 0, 1)[None], output_hidden_states=True).hidden_states
        expected = torch.cat([F.layer_norm(states[layer][0, 1:], [384], eps=1e-6) for layer in (9, 12)], 1)
        assert view.grid.shape[:2] == (view.picture.height // 14, view.picture.width // 14)
        torch.testing.assert_close(view.grid.flatten(0, 1), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_the_default_precision_is_close_to_float32(pictures, device, monkeypatch):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    quick = small(torch.device(device)).describe(pictures, "")
    monkeypatch.setenv("TIDE_PRECISION", "float32")
    exact = small().describe(pictures, "")
    for first, second in zip(exact, quick, strict=True):
        assert (second.grid.dtype, second.grid.device.type) == (torch.float32, device)
        assert F.cosine_similarity(first.grid, second.grid.cpu(), dim=2).mean() > 0.98


def test_a_gpu_takes_pictures_of_one_shape_together_and_keeps_their_order(pictures, monkeypatch):
    monkeypatch.setenv("TIDE_PRECISION", "float32")
    views = small(torch.device("meta")).describe(pictures * 2, "")
    assert [view.grid.shape for view in views] == [(5, 8, 768), (7, 4, 768), (6, 6, 768)] * 2
    assert all(view.grid.is_meta for view in views)


@pytest.mark.parametrize("kind", KINDS)
def test_any_vit_gives_grids_by_its_name(kind, pictures, tmp_path):
    save_model(kind, tmp_path / "mine")
    features, _ = choose("fast", CPU, str(tmp_path / "mine"))
    assert features.stage.model == "mine"
    assert [view.grid.shape[:2] for view in features.describe(pictures, "")] == [(14, 21), (23, 13), (17, 17)]


def test_overlapping_pools_give_torch_its_threads_back(set_threads):
    set_threads(3)
    first, second = image_pool(), image_pool()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert torch.get_num_threads() == 1
    second.__exit__(None, None, None)
    assert torch.get_num_threads() == 3


def test_only_the_callers_thread_works_where_mps_may_be_in_use(set_threads, monkeypatch):
    def workers(*device):
        with image_pool(*device) as pool:
            return set(pool.each(lambda _: threading.get_ident(), range(9)))

    set_threads(3)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert workers() == workers(torch.device("mps")) == {threading.get_ident()}
    assert threading.get_ident() not in workers(torch.device("cpu"))


def test_a_grid_depends_on_neither_threads_nor_batch(pictures, set_threads):
    set_threads(1)
    alone = small().describe(pictures[1:2], "")[0]
    set_threads(3)
    assert torch.equal(small().describe(pictures, "")[1].grid, alone.grid)
    assert torch.get_num_threads() == 3 and torch.is_grad_enabled()


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_any_picture_gets_a_grid_within_the_budget(width, height):
    rows, columns = BackboneFeatures(CPU, patches=(300, 900), layers=(1,)).grid_shape(
        Image.new("1", (width, height)), 14
    )
    assert 270 <= rows * columns <= 900
    assert columns / rows == pytest.approx(np.clip(width / height, 1 / 4, 4), rel=0.2)


def test_the_stage_needs_no_weights_and_a_failed_download_names_the_cure(monkeypatch, pictures):
    def refuse(*_, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    assert (small().stage.model, small().stage.revision) == (MODEL, REVISION)
    with pytest.raises(TideError, match=r"(?s)dinov2-small.*HF_HOME"):
        small().describe(pictures, "")


def test_cached_weights_serve_offline_and_without_transformers(pictures):
    small().describe(pictures[:1], "")
    code = """
import sys, torch, PIL.Image
from tide_annotate.transfer.presets import choose
choose("fast", torch.device("cpu"))[0].describe([PIL.Image.new("RGB", (9, 9))], "")
sys.exit("transformers" in sys.modules or "timm" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode == 0
