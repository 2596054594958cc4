import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from tests.vision.saved import KINDS, save_model
from tide_schema import TideError
from tide_vision import Inference, build_backbone, describe_backbone, dinov2, load_backbone


def noise(*size):
    return torch.randint(256, (2, 3, *size), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@torch.no_grad()
@pytest.mark.parametrize(("name", "registers"), [("dinov2-small", 0), ("facebook/dinov2-with-registers-small", 4)])
def test_dinov2_agrees_with_transformers(name, registers):
    from transformers import AutoModel

    square, any_size = load_backbone(name, 56), load_backbone(name)
    theirs = AutoModel.from_pretrained(square.info.repo, revision=square.info.revision).eval()
    for ours, pixels in ((square, noise(56, 56)), (any_size, noise(42, 70))):
        expected, tokens = theirs((pixels - ours.mean) / ours.std, output_hidden_states=True), ours(pixels)
        last, fifth = expected.last_hidden_state, expected.hidden_states[5]
        torch.testing.assert_close(tuple(tokens), (last[:, 1 + registers :], last[:, 0]), atol=2e-3, rtol=0)
        torch.testing.assert_close(ours.hidden_states(pixels, [2, 5])[1], fifth[:, 1 + registers :], atol=2e-3, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_vit_brings_its_patch_size_and_registers(kind, tmp_path):
    theirs, (patch, registers) = save_model(kind, tmp_path), KINDS[kind]
    size = 160 if kind == "timm" else 224
    ours, pixels = load_backbone(str(tmp_path), size), noise(size, size)
    normalised = (pixels - ours.mean) / ours.std
    expected = theirs.forward_features(normalised) if kind == "timm" else theirs(normalised).last_hidden_state
    assert (ours.patch, ours.side, ours.depth) == (patch, size // patch, 3)
    torch.testing.assert_close(tuple(ours(pixels)), (expected[:, 1 + registers :], expected[:, 0]), atol=1e-4, rtol=0)
    (state,) = Inference(ours).hidden_states(noise(2 * patch, 3 * patch), [2])
    assert state.shape == (2, 6, ours.channels)
    assert str(tmp_path) not in ours.info.model_dump_json()

    rebuilt = build_backbone(ours.info, size)
    rebuilt.load_state_dict(ours.state_dict())
    torch.testing.assert_close(rebuilt(pixels), ours(pixels))


def test_a_cnn_comes_from_transformers_too_but_never_with_weights_missing(tmp_path):
    save_model("cnn", tmp_path)
    assert load_backbone(str(tmp_path), 32)(noise(32, 32)).patches.shape == (2, 16, 16)
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: each.clone() for name, each in weights.items() if "embedder" not in name}, tmp_path / "fewer")
    (tmp_path / "fewer").replace(tmp_path / "model.safetensors")
    with pytest.raises(TideError, match="lack embedder"):
        load_backbone(str(tmp_path), 32)


@pytest.mark.parametrize(
    ("name", "repo", "channels"),
    [("resnet18", "timm/resnet18.tv_in1k", 512), ("resnet50", "timm/resnet50.a1_in1k", 2048)],
)
def test_resnets_start_from_their_pinned_weights(name, repo, channels):
    from huggingface_hub import hf_hub_download

    backbone = load_backbone(name, 64)
    published = load_file(hf_hub_download(repo, "model.safetensors", revision=backbone.info.revision))
    assert (backbone.info.repo, len(backbone.info.revision)) == (repo, 40)
    assert torch.equal(backbone.body.conv1.weight, published["conv1.weight"])
    assert backbone(torch.zeros(1, 3, 64, 64)).patches.shape == (1, 4, channels)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("resnet19", 64, "no backbone"),
        ("test_mambaout", 160, "neither a plain ViT nor a CNN"),
        ("dinov2-small", 100, "multiple of 14"),
        ("test_vit", 100, "multiple of 16"),
    ],
)
def test_unusable_backbones_are_explained(name, size, message):
    with pytest.raises(TideError, match=message):
        load_backbone(name, size, pretrained=False)


def test_a_description_cannot_name_a_path_as_its_architecture(tmp_path):
    info = describe_backbone("test_resnet").model_copy(update={"architecture": f"local-dir:{tmp_path}"})
    with pytest.raises(TideError, match="no backbone"):
        build_backbone(info, 64)


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
def test_every_precision_is_near_float32_and_leaves_the_weights_alone(precision, monkeypatch):
    from tide_schema.images import sample

    picture = sample.draw("shaded", "car", 0)[0].convert("RGB").resize((56, 56))
    pixels = torch.frombuffer(bytearray(picture.tobytes()), dtype=torch.uint8).view(1, 56, 56, 3).permute(0, 3, 1, 2)
    backbone = load_backbone("dinov2-small", 56)
    exact = backbone(pixels).patches
    monkeypatch.setenv("TIDE_PRECISION", precision)
    try:
        quick = Inference(backbone)(pixels).patches
    except TideError:
        pytest.skip("8 bits need an x86 CPU")
    assert quick.dtype == torch.float32 and not torch.equal(quick, exact)
    assert F.cosine_similarity(quick, exact, dim=2).mean() > 0.98
    assert torch.equal(backbone(pixels).patches, exact)


@pytest.mark.parametrize("at_once", [1, 5 * 20**2, 2**20])
def test_attention_in_bfloat16_is_torchs_however_many_heads_go_at_once(at_once, monkeypatch):
    monkeypatch.setattr(dinov2, "_LOGITS_AT_ONCE", at_once)
    heads = torch.randn(3, 2, 6, 20, 64, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        attended = dinov2._attention(heads)
    torch.testing.assert_close(attended.float(), F.scaled_dot_product_attention(*heads), atol=0.03, rtol=0)


def test_nothing_is_channels_last_on_mps():
    class OnMps(torch.Tensor):
        device = torch.device("mps")

    backbone, seen = load_backbone("test_resnet", 32, pretrained=False), []
    backbone.body.conv1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].is_contiguous()))
    pixels = noise(32, 32).contiguous(memory_format=torch.channels_last)
    backbone(pixels.as_subclass(OnMps))
    backbone(pixels)
    assert seen == [True, False]
    assert all(weight.is_contiguous() for weight in backbone.parameters())
