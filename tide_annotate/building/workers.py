"""The processes of a build: one, or as many as `torchrun` or `accelerate launch` started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """This process's place among them. The first plans the build and writes the set."""

    rank: int = 0
    count: int = 1

    def device(self, name: str | None) -> "torch.device":
        """The named device, or else this process's GPU, or else the CPU."""
        from tide_vision import choose_device

        return choose_device(name)

    def share(self, work: Sequence[T]) -> Sequence[T]:
        """This process's part: one unbroken run, so that it fits few matchers."""
        return work[len(work) * self.rank // self.count : len(work) * (self.rank + 1) // self.count]

    def from_first(self, value: T | None = None) -> T:
        """Give every process the first one's value."""
        box = [value]
        if self.count > 1:
            import torch.distributed

            torch.distributed.broadcast_object_list(box)
        return cast(T, box[0])

    def wait(self) -> None:
        """Wait until every process is here."""
        if self.count > 1:
            import torch.distributed

            torch.distributed.barrier()


@contextmanager
def join_workers() -> Iterator[Workers]:
    """Meet the other processes that the launcher started, if any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Workers()
        return
    import torch.distributed

    # The others wait while the first draws exemplars, which may take days.
    torch.distributed.init_process_group("gloo", timeout=timedelta(days=30))
    try:
        yield Workers(torch.distributed.get_rank(), torch.distributed.get_world_size())
    finally:
        torch.distributed.destroy_process_group()
