import copy

import pytest
import torch

from tide_schema import TideError
from tide_train.model.backbones import Backbone, new_backbone
from tide_train.model.winograd import speed_up


@torch.no_grad()
def test_dinov2_agrees_with_transformers():
    from transformers import Dinov2Model

    ours = new_backbone("dinov2-small", 112, pretrained=True).eval()
    theirs = Dinov2Model.from_pretrained(ours.info.repo, revision=ours.info.revision).eval()
    pixels = torch.randint(256, (2, 3, 112, 112), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    expected, features = theirs((pixels - ours.mean) / ours.std).last_hidden_state, ours(pixels)
    torch.testing.assert_close(torch.cat([features.token[:, None], features.patches], 1), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "repo", "channels"),
    [("resnet18", "timm/resnet18.tv_in1k", 512), ("resnet50", "timm/resnet50.a1_in1k", 2048)],
)
def test_resnets_start_from_their_published_weights(name, repo, channels):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    backbone = new_backbone(name, 64, pretrained=True)
    assert backbone.info.repo == repo
    assert torch.equal(
        backbone.body.conv1.weight, load_file(hf_hub_download(repo, "model.safetensors"))["conv1.weight"]
    )
    assert backbone(torch.zeros(1, 3, 64, 64)).patches.shape == (1, 4, channels)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("resnet19", 64, "no backbone"), ("test_vit", 160, "not a CNN"), ("dinov2-small", 100, "multiple of 14")],
)
def test_unusable_backbones_are_explained(name, size, message):
    with pytest.raises(TideError, match=message):
        new_backbone(name, size, pretrained=False)


def test_a_run_cannot_name_a_path_as_its_architecture(tmp_path):
    info = new_backbone("test_resnet", 64, pretrained=False).info
    with pytest.raises(TideError, match="no backbone"):
        Backbone(info.model_copy(update={"architecture": f"local-dir:{tmp_path}"}), 64)


@pytest.mark.parametrize("shape", [(3, 40, 40), (13, 7, 7), (5, 14, 9), (1, 3, 3)])
def test_winograd_gives_the_values_and_gradients_of_a_plain_convolution(shape):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(64, 72, 3, padding=1, bias=False)
    fast = copy.deepcopy(plain)
    speed_up(fast)
    pixels = torch.randn(shape[0], 64, *shape[1:], requires_grad=True)
    slopes = torch.randn(shape[0], 72, *shape[1:])
    results = [
        (each(pixels), *torch.autograd.grad(each(pixels), (pixels, each.weight), slopes)) for each in (fast, plain)
    ]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()
    assert torch.equal(results[0][0], results[1][0]) == (shape == (1, 3, 3)), "only a tiny input goes the plain way"
    torch.testing.assert_close(fast.double()(pixels.double()), plain.double()(pixels.double()))


def test_winograd_leaves_other_convolutions_alone():
    others = [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"bias": True}]
    layers = torch.nn.ModuleList(torch.nn.Conv2d(64, 64, 3, **{"padding": 1, "bias": False} | each) for each in others)
    speed_up(layers)
    assert {type(layer) for layer in layers} == {torch.nn.Conv2d}
