"""Where the work runs."""

import os
import platform

import torch

from tide_schema.errors import TideError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU. Each process of a launcher such as torchrun gets its own GPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device == torch.device("cuda") and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise TideError(f"The device {name!r} cannot be used: {reason} Try cpu, cuda, cuda:1 or mps.") from error
    return device


def describe_hardware(device: torch.device) -> str:
    """For a result's record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple MPS" if device.type == "mps" else f"{os.cpu_count()} {platform.machine()} cores"
