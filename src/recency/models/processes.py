"""Run a stage in several processes, on one machine or many, through Accelerate."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Compute

if TYPE_CHECKING:
    from accelerate import PartialState


@dataclass(frozen=True)
class ProcessGroup:
    """The processes of one job, as one of them sees it. Each takes a share of every batch.

    Attributes:
        device: This process's device.
        rank: This process's number, from 0.
        size: The number of processes.
        state: Accelerate's handle on the group, which a group of one lacks.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    state: "PartialState" = None

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes and prints."""
        return self.rank == 0

    def wait(self) -> None:
        """Block until every process of the group has called this."""
        if self.size > 1:
            self.state.wait_for_everyone()

    def add_up(self, tensors: list[Tensor]) -> None:
        """Replace each tensor, in place, by its sum over the processes."""
        if self.size > 1:
            for work in [torch.distributed.all_reduce(part, async_op=True) for part in tensors]:
                work.wait()

    def leave(self) -> None:
        """Shut down this process's connection to the others."""
        if self.size > 1:
            self.state.destroy_process_group()


def join(compute: Compute) -> ProcessGroup:
    """Join the group that the launcher started this process in, or else make a group of one."""
    device = choose_device(compute.device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ProcessGroup(device)
    from accelerate import PartialState

    state = PartialState(cpu=device.type == "cpu")
    device = state.device if device.type == "cuda" else device
    return ProcessGroup(device, state.process_index, state.num_processes, state)


def require_gpus(compute: Compute) -> None:
    """Refuse settings that start more processes on this machine than it has GPUs."""
    on_gpus = choose_device(compute.device).type == "cuda"
    if not compute.launcher and on_gpus and compute.processes > torch.cuda.device_count():
        raise RecencyError(
            f"compute.processes is {compute.processes}, and this machine has "
            f"{torch.cuda.device_count()} GPUs. Lower it."
        )
