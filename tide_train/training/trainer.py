"""The one training loop, with its checkpoints."""

import json
import math
import os
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from statistics import fmean

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from tide_schema.errors import TideError
from tide_schema.runtime import log, progress, write_file
from tide_train.data.batches import Batch, BatchLoader
from tide_train.model.network import Network
from tide_train.recipes import Recipe
from tide_train.training.objective import Objective
from tide_vision import training_precision

SECONDS_BETWEEN_CHECKPOINTS = 60
_HISTORY_POINTS = 200


def new_accelerator(device: torch.device, tracker: str | None = None, folder: Path | None = None) -> Accelerator:
    """Accelerate, to join a launcher's processes and to log.

    It allows a process one device and one precision for good, so the trainer sets those itself.
    """
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    patience = InitProcessGroupKwargs(timeout=timedelta(days=30))  # The others wait while the first signs.
    try:
        accelerator = Accelerator(
            cpu=launched and device.type == "cpu", log_with=tracker, project_dir=folder, kwargs_handlers=[patience]
        )
    except ValueError as error:
        raise TideError(f"Accelerate could not start: {error}") from error
    if tracker and not accelerator.log_with:
        raise TideError(f"The tracker {tracker!r} is not installed. Install its package, or leave out --tracker.")
    return accelerator


class Trainer:
    """Trains a network by a recipe, from the `checkpoint` file if that exists."""

    def __init__(self, network: Network, recipe: Recipe, accelerator: Accelerator, checkpoint: Path) -> None:
        self.network, self.schedule, self.accelerator = network, recipe.schedule, accelerator
        self.checkpoint = checkpoint
        self.done = 0
        self.history: list[dict[str, float]] = []
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._mean: dict[str, Tensor] = {}
        body = [parameter for parameter in network.backbone.parameters() if parameter.requires_grad]
        heads = [parameter for name, parameter in network.named_parameters() if not name.startswith("backbone.")]
        groups = [{"params": body, "rate": 1}, {"params": heads, "rate": self.schedule.head_rate}]
        self._adam = torch.optim.AdamW(groups, weight_decay=self.schedule.weight_decay, fused=True)
        device = network.filled.device
        # Small gradients would vanish in float16 unless the loss were scaled up.
        scaled = not network.frozen and training_precision(device) == "float16"
        self._scaler = torch.amp.GradScaler(device.type, enabled=scaled)
        if checkpoint.exists():
            self._restore()
        self._objective: nn.Module = Objective(network, recipe.losses)
        if accelerator.num_processes > 1:
            # A recipe may leave a head without a loss.
            self._objective = nn.parallel.DistributedDataParallel(self._objective, find_unused_parameters=True)

    def run(self, batches: BatchLoader, seed: int, description: str) -> None:
        """Take the remaining steps, and leave the network ready to evaluate."""
        steps, saved = self.schedule.steps, time.monotonic()
        if self.done:
            log.info(f"{description}: resuming after step {self.done:,} of {steps:,}.")
        self.network.train()
        with progress(description, steps - self.done) as advance:
            for batch in batches.between(self.done, steps):
                torch.manual_seed(seed * 2**31 + self.done)  # For a backbone with dropout.
                self._record(self.step(batch), description)
                if self.done == steps or time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved = time.monotonic()
                advance(self.accelerator.is_main_process)
        self.network.load_state_dict(self._mean, strict=False)
        self.network.eval()

    def step(self, batch: Batch) -> dict[str, float]:
        """One update. Returns each loss, as a mean over the processes."""
        warmth = min(1, (self.done + 1) / max(self.schedule.warmup_steps, 1))
        for group in self._adam.param_groups:
            group["lr"] = self.schedule.learning_rate * group["rate"] * warmth
        terms = self._objective(batch)
        self._scaler.scale(terms["total"]).backward()
        values = self.accelerator.reduce(torch.stack(list(terms.values())).detach(), "mean").tolist()
        if not all(map(math.isfinite, values)):
            raise self._diverged()
        self._scaler.step(self._adam)
        self._scaler.update()
        self._adam.zero_grad()
        self.done += 1
        self._average()
        return dict(zip(terms, values, strict=True))

    def _average(self) -> None:
        count = self.done - self.schedule.steps + round(self.schedule.averaged * self.schedule.steps)
        if count == 1:
            self._mean = {name: each.clone() for name, each in self._changing().items() if each.is_floating_point()}
        elif count > 1:
            current = self._changing()
            for name, mean in self._mean.items():
                mean.lerp_(current[name], 1 / count)

    def _diverged(self) -> TideError:
        kept = f"The last good checkpoint is {self.checkpoint}." if self.checkpoint.exists() else "Nothing was saved."
        return TideError(
            f"Training stopped being finite at step {self.done + 1:,}. {kept} "
            "Lower the recipe's learning_rate or loss weights, and run again with --overwrite."
        )

    def _record(self, losses: dict[str, float], description: str) -> None:
        for name, value in losses.items():
            self._recent[name].append(value)
        if self.done % math.ceil(self.schedule.steps / _HISTORY_POINTS) == 0 or self.done == self.schedule.steps:
            means = {name: fmean(values) for name, values in self._recent.items()}
            self.history.append({"step": self.done, **means})
            self.accelerator.log({f"{description}/{name}": mean for name, mean in means.items()})
            self._recent.clear()

    def _changing(self) -> dict[str, Tensor]:
        state = self.network.state_dict()
        return {name: state[name] for name in state if not (self.network.frozen and name.startswith("backbone."))}

    def _save(self) -> None:
        if not self.accelerator.is_main_process:
            return
        tensors = {f"network/{name}": tensor for name, tensor in self._changing().items()}
        tensors |= {f"mean/{name}": tensor for name, tensor in self._mean.items()}
        for index, moments in self._adam.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise self._diverged()
        scaler = self._scaler.state_dict()
        state = json.dumps({"done": self.done, "history": self.history, "recent": self._recent, "scaler": scaler})
        write_file(self.checkpoint, save({k: v.cpu().contiguous() for k, v in tensors.items()}, {"state": state}))

    def _restore(self) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.checkpoint, "pt") as file:
                state = json.loads(file.metadata()["state"])
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/")
                    groups[group][name] = file.get_tensor(key).clone()  # Windows cannot replace a mapped file.
        except SafetensorError as error:
            raise TideError(f"{self.checkpoint} is damaged ({error}). Delete it to repeat its steps.") from error
        self.network.load_state_dict(self.network.state_dict() | groups.pop("network"))
        self._mean = {name: mean.to(self.network.filled.device) for name, mean in groups.pop("mean", {}).items()}
        moments = {int(index): saved for index, saved in groups.items()}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.done, self.history = state["done"], state["history"]
        self._recent.update(state["recent"])
