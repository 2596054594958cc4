"""Which weights of a Stable Diffusion checkpoint are fetched, and what a failed download says."""

import pytest
import torch
from huggingface_hub import file_download

from tests.annotate.generating.pipelines import small_pipeline
from tests.hub import hub_fixture  # noqa: F401
from tide_annotate.diffusion import checkpoint as checkpoints
from tide_schema import TideError

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    small_pipeline().to(torch.float16).save_pretrained(folder := tmp_path_factory.mktemp("halved"), variant="fp16")
    return folder


@pytest.mark.parametrize("has_variant", [True, False])
def test_half_precision_fetches_the_fp16_variant_if_there_is_one(hub, checkpoint, halved, monkeypatch, has_variant):
    hub.seed("user/model", checkpoint, repo_type="model")
    if has_variant:
        files = hub.repo("user/model", "model").files()
        files |= {path.relative_to(halved).as_posix(): path.read_bytes() for path in halved.glob("*/*.fp16.*")}
    monkeypatch.setattr(checkpoints, "working_dtype", lambda device: torch.float16)
    assert checkpoints.Checkpoint("user/model", "").pipeline(CPU).unet.dtype == torch.float16
    assert [".fp16." in path for path in hub.downloads if path.endswith(".safetensors")] == [has_variant] * 3


def test_a_folder_with_only_the_fp16_variant_loads_in_full_precision(halved):
    assert checkpoints.Checkpoint(halved, "").pipeline(CPU).unet.dtype == torch.float32


def test_a_failed_transfer_is_explained(hub, checkpoint, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("CAS service error: 503")

    hub.seed("user/model", checkpoint, repo_type="model")
    found = checkpoints.Checkpoint("user/model", "")
    found.check()
    monkeypatch.setattr(file_download, "_download_to_tmp_and_move", fail)
    with pytest.raises(TideError, match=r"503.*run the command again"):
        found.pipeline(CPU)
