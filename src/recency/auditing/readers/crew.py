"""Let the processes of a launcher share an audit's forward passes."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch.distributed

from recency.models import processes
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Compute

T = TypeVar("T")
_PATIENCE = timedelta(days=1)  # The others wait while the leader fits probes.


@dataclass(frozen=True)
class Crew:
    """The processes of one audit, as one of them sees it. All of them make the same calls.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
        link: Their process group, which a crew of one lacks.
    """

    rank: int = 0
    size: int = 1
    link: "torch.distributed.ProcessGroup | None" = None

    @property
    def leads(self) -> bool:
        """Whether this is the process that judges, writes and prints."""
        return self.rank == 0

    def share(self, count: int, batch: int) -> range:
        """Return this process's items out of `count`, as whole batches of one process's run."""
        batches = -(-count // batch)
        first, last = (batches * rank // self.size for rank in (self.rank, self.rank + 1))
        return range(first * batch, min(last * batch, count))

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Call `work` in every process, and return all their results in order.

        A `RecencyError` in one process is raised in all, so that none is left waiting.
        """
        if self.size == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except RecencyError as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(outcomes, outcome, self.link)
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


def launched() -> bool:
    """Say whether a launcher, such as Accelerate's or torchrun, started several processes."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def join(device: str) -> Crew:
    """Join the launcher's processes, each on its own device, or else make a crew of one."""
    if not launched():
        return Crew()
    joined_before = torch.distributed.is_initialized()
    group = processes.join(Compute.model_validate({"device": device}))
    if not joined_before:
        atexit.register(group.leave)
    link = torch.distributed.new_group(timeout=_PATIENCE, backend="gloo")
    return Crew(group.rank, group.size, link)
