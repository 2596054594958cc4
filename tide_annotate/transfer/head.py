"""A small MLP in which parts that look alike compete for each patch."""

import torch
import torch.nn.functional as F

from tide_annotate.transfer.targets import balanced_draw

_WIDTH = 128
_BATCH = 512
_BALANCE = 0.3
_NOISE = 1.1
"""The noise added to each input in training, which is as strong as the input. A few pictures overfit without it."""
_NOISE_ROWS = 2048
_RATE = 0.01
_DECAY = 0.1


def head_logits(
    patches: torch.Tensor, hidden: torch.Tensor, output: torch.Tensor, rivals: torch.Tensor
) -> torch.Tensor:
    """(concept, patch) float32: the log odds of each concept, in a softmax with its rivals and the background.

    With every concept a rival of every other this is one softmax, and with no rivals it is a sigmoid for each.
    patches: (patch, component + 1). hidden: (component + 1, width). output: (width + 1, concept).
    """
    logits = torch.addmm(output[-1], (patches @ hidden).relu(), output[:-1])
    return (logits - torch.log1p(logits.clamp(max=30).exp() @ rivals.float())).T


@torch.inference_mode(False)
@torch.enable_grad()
def train_head(
    patches: torch.Tensor, targets: torch.Tensor, known: torch.Tensor, rivals: torch.Tensor, steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `hidden` and `output` weights that fit the `known` among (concept, patch) targets. Seeded, and on the CPU."""
    generator, device, size = torch.Generator().manual_seed(0), patches.device, patches.shape[1] - 1
    patches, targets, known, rivals = (tensor.cpu() for tensor in (patches, targets, known, rivals))
    # Inputs are scaled to unit variance for training, and the scale is folded into the weights afterwards.
    scale = F.pad(torch.full((size,), size**0.5), (0, 1), value=1)
    noise = F.pad(_NOISE * torch.randn(_NOISE_ROWS + _BATCH, size, generator=generator), (0, 1))
    hidden = 0.03 * torch.randn(size + 1, _WIDTH, generator=generator)
    output = F.pad(torch.zeros(_WIDTH, len(targets)), (0, 0, 0, 1), value=-2)
    weights = [hidden.requires_grad_(), output.requires_grad_()]
    moments = [torch.zeros(2, *weight.shape) for weight in weights]
    batches = balanced_draw(targets, steps * _BATCH, _BALANCE, generator).view(steps, _BATCH)
    for step, batch in enumerate(batches):
        start = int(torch.randint(_NOISE_ROWS, (), generator=generator))
        inputs = noise[start : start + _BATCH].addcmul(patches.index_select(0, batch), scale)
        logits = head_logits(inputs, hidden, output, rivals)
        loss = F.binary_cross_entropy_with_logits(logits, targets[:, batch], known[:, batch].float())
        rate = _RATE * min(1, 2 * (1 - step / steps))
        for weight, gradient, moment in zip(weights, torch.autograd.grad(loss, weights), moments, strict=True):
            _adamw(weight.detach(), gradient, moment, step + 1, rate)
    return (hidden.detach() * scale[:, None]).to(device), output.detach().to(device)


def _adamw(weight: torch.Tensor, gradient: torch.Tensor, moments: torch.Tensor, step: int, rate: float) -> None:
    """One step in place. `torch.optim` would import the compiler, which takes longer than several fits."""
    mean = moments[0].lerp_(gradient, 0.1) / (1 - 0.9**step)
    variance = moments[1].lerp_(gradient.square(), 0.01) / (1 - 0.99**step)
    weight.mul_(1 - rate * _DECAY).addcdiv_(mean, variance.sqrt_().add_(1e-8), value=-rate)
