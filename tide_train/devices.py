"""Where the work runs."""

import os
import platform

import torch

from tide_schema.errors import TideError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise TideError(
            f"The device {name!r} cannot be used: {str(error).splitlines()[0]} Try --device cpu."
        ) from error
    return device


def describe_hardware(device: torch.device) -> str:
    """For a result's record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple MPS" if device.type == "mps" else f"{os.cpu_count()} {platform.machine()} cores"
