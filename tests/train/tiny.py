"""Recipes and networks small enough to train in a second, with no download."""

import torch
from safetensors.torch import load_file

from tide_train import recipe
from tide_train.model.network import Network
from tide_vision import load_backbone

_SMALL = {"backbone": "test_resnet", "pretrained": False, "image_size": 96, "selection": {"steps": 3}}
TUNED = recipe("paper").edited(
    **_SMALL, name="tuned", schedule={"steps": 8, "batch_size": 6, "learning_rate": 1e-3, "warmup_steps": 2}
)
DEFAULT = recipe("frozen").edited(**_SMALL, name="small")
FROZEN = DEFAULT.edited(  # With heads, as the default had in format 1.
    name="still",
    views=TUNED.views,
    losses=TUNED.losses,
    schedule={"steps": 8, "epochs": 0, "batch_size": 6, "warmup_steps": 2},
)
CONCEPTS = [["ear", "leg", "tail"], ["leg", "wing"], []]


def tiny_network(settings=TUNED, concepts=CONCEPTS, seed=0):
    """A random network whose every layer has some effect."""
    torch.manual_seed(seed)
    network = Network(load_backbone(settings.backbone, settings.image_size, False), concepts, settings)
    network.class_head.reset_parameters()
    network.concept_head.reset_parameters()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.8, 1.6)
    return network.eval()


def tensors(folder):
    """A run's weights and signatures."""
    return load_file(folder / "model.safetensors") | load_file(folder / "signatures.safetensors")


def differing(first, second):
    """The names of the tensors that are not the same in two runs."""
    ours, theirs = tensors(first), tensors(second)
    return [name for name in ours | theirs if not torch.equal(ours[name], theirs[name])]
