import pytest
import torch

from tide_annotate.building.workers import Workers
from tide_schema import TideError
from tide_vision import choose_device, describe_backbone, inference_precision, training_precision

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))


@pytest.mark.parametrize("choose", [choose_device, Workers().device])
def test_each_launched_process_gets_its_own_gpu(choose, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "6")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: torch.ones(1))
    assert [str(choose(name)) for name in (None, "cuda", "cuda:1", "cpu")] == ["cuda:2", "cuda:2", "cuda:1", "cpu"]


def test_an_unknown_device_or_precision_names_the_choices(monkeypatch):
    with pytest.raises(TideError, match="Try cpu"):
        choose_device("gpu")
    monkeypatch.setenv("TIDE_PRECISION", "half")
    with pytest.raises(TideError, match="float16"):
        training_precision(CPU)


@pytest.mark.parametrize(
    ("has_it", "allowed", "expected"), [(True, True, "bfloat16"), (False, True, "float32"), (True, False, "float32")]
)
def test_a_cpu_uses_bfloat16_only_if_it_has_and_may_use_the_instructions(has_it, allowed, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: allowed)
    assert training_precision(CPU) == inference_precision(describe_backbone("resnet18"), CPU) == expected
    assert training_precision(MPS) == "float32"
    assert {inference_precision(describe_backbone("dinov2-small"), gpu) for gpu in (CUDA, MPS)} == {"float16"}
