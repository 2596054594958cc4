"""A run's tensors, to and from safetensors."""

import hashlib

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import nn

from tide_schema.errors import TideError
from tide_train import runs
from tide_train.migration import upgrade_tensors
from tide_train.model.decider import Decider
from tide_train.model.network import Network
from tide_train.model.signatures import Evidence
from tide_train.runs import Run, RunInfo
from tide_vision import Tokens, build_backbone


def serialise(module: nn.Module, weights_sha256: str | None = None) -> bytes:
    """A module's tensors. Signatures also carry a seal, which ties their values to the weights they were made with."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    return save(tensors, {"seal": _seal(tensors, weights_sha256)} if weights_sha256 else None)


def load_network(run: Run, device: torch.device) -> Network:
    """A run's network, verified and ready to evaluate. Nothing is downloaded."""
    info, content = run.info, (run.folder / runs.WEIGHTS).read_bytes()
    if hashlib.sha256(content).hexdigest() != info.weights_sha256:
        raise TideError(f"{run.folder / runs.WEIGHTS} is damaged or from another run. Copy or download the run again.")
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(info.backbone, info.recipe.image_size, empty=True)
        network = Network(backbone, [entry.kept for entry in info.classes], info.recipe, info.families, info.heads)
    try:
        network.load_state_dict(load(content), assign=True)
    except (RuntimeError, SafetensorError) as error:
        raise TideError(f"{run.folder / runs.INFO} does not describe the weights beside it: {error}") from error
    return network.to(device).eval()


class _VerifiedBySaliency(Decider):
    """That of a run of format 1 whose `decision` gave the scores but not the distances."""

    def evidence(self, network: Network, features: Tokens) -> Evidence:
        return super().evidence(network, features)._replace(distances=self.paper_distances(network, features))


def blank_decider(info: RunInfo, network: Network) -> Decider:
    """A run's decider, whose signatures are still to be loaded or made."""
    return (_VerifiedBySaliency if info.format_1.verified_by_saliency else Decider)(network, info.recipe, info.families)


def load_decider(run: Run, network: Network) -> Decider:
    """A run's decider, verified, on the network's device."""
    path, decider = run.folder / runs.SIGNATURES, blank_decider(run.info, network)
    fault = TideError(f"{path} is damaged or from another run. Copy it again, or redo it with `tide-train sign`.")
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if (file.metadata() or {}).get("seal") != _seal(tensors, run.info.weights_sha256):
                raise fault
        old = run.info.format_version == 1
        decider.load_state_dict(upgrade_tensors(tensors, decider.state_dict()) if old else tensors)
    except (RuntimeError, SafetensorError) as error:
        raise fault from error
    return decider


def _seal(tensors: dict[str, torch.Tensor], weights_sha256: str) -> str:
    return hashlib.sha256(weights_sha256.encode() + save(tensors)).hexdigest()
