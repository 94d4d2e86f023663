"""Run a stage or an audit in several processes, on one machine or many, through Accelerate."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Compute

if TYPE_CHECKING:
    from accelerate import PartialState

T = TypeVar("T")
_PATIENCE = timedelta(days=1)  # The others may wait while the leader fits probes.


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

    def share(self, count: int) -> range:
        """Return this process's part of `count` batches."""
        return range(*(count * rank // self.size for rank in (self.rank, self.rank + 1)))

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Call `work` in every process, and return all their results in order.

        A `RecencyError` in one process is raised in all, so that none is left waiting.
        """
        if self.size == 1:
            return [work()]
        link = _patient_link()
        outcome: Any
        try:
            outcome = work()
        except RecencyError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(outcomes, outcome, link)
        for outcome in outcomes:
            if isinstance(outcome, RecencyError):
                raise outcome
        return outcomes

    def from_leader(self, work: Callable[[], T]) -> T:
        """Call `work` in the leader alone, and return its result in every process."""
        return self.gather(work if self.leads else lambda: None)[0]  # type: ignore[return-value]

    @contextmanager
    def folder(self, make: Callable[[], AbstractContextManager[str | Path]]) -> Iterator[Path]:
        """Yield to all the folder of a context manager that the leader alone enters and leaves."""
        with ExitStack() as stack:
            yield self.from_leader(lambda: Path(stack.enter_context(make())))
            self.from_leader(stack.close)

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


@cache
def join_until_exit(device: str) -> ProcessGroup:
    """Join the launcher's group from a function that a program may call more than once."""
    joined_before = torch.distributed.is_initialized()
    group = join(Compute.model_validate({"device": device}))
    if not joined_before:
        atexit.register(group.leave)
    return group


@cache
def _patient_link() -> Any:
    return torch.distributed.new_group(timeout=_PATIENCE, backend="gloo")


def require_gpus(compute: Compute) -> None:
    """Refuse settings that start more processes on this machine than it has GPUs."""
    on_gpus = choose_device(compute.device).type == "cuda"
    if not compute.launcher and on_gpus and compute.processes > torch.cuda.device_count():
        raise RecencyError(
            f"compute.processes is {compute.processes}, and this machine has "
            f"{torch.cuda.device_count()} GPUs. Lower it."
        )
