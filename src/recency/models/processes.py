"""Run a stage in several processes, on one machine or many, through Accelerate."""

import os
import subprocess
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.recipe.schema import Compute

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


def delegate(compute: Compute, *stage: str) -> bool:
    """Run a stage in the several processes that `compute` asks for, and wait for them.

    Args:
        compute: The recipe's settings for where to compute.
        stage: The arguments of `recency stage`, such as "train" and "d1".

    Returns:
        True if other processes did the work, and False if this process should do it.
    """
    if "RECENCY_LAUNCHED" in os.environ or (compute.processes == 1 and not compute.launcher):
        return False
    require_gpus(compute)
    launcher = compute.launcher or [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={compute.processes}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
    command = [*launcher, "-m", "recency", "stage", *stage]
    if subprocess.run(command, env={**os.environ, "RECENCY_LAUNCHED": "1"}).returncode:
        raise RecencyError(f"A process of `{' '.join(stage)}` failed. Its message is above.")
    return True
