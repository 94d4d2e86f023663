"""Where a model's weights live while it trains. Here, each process holds all of them.

`training.sharding.Shards` is the other answer, with the same methods.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from recency.models.anatomy import Model
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.settings.schema import Train
from recency.training.compact import Compact, compacted
from recency.training.step import Stepper, make_optimizer

T = TypeVar("T")


class Placement:
    """Keeps the whole of `model` on this process's device. Call its methods in their order here."""

    sharded = False

    def __init__(self, model: Model, processes: ProcessGroup) -> None:
        self.model, self.processes = model, processes

    def placed(self, vocabulary: Sequence[int] | None) -> AbstractContextManager[Compact]:
        """Return the context to train in, where the model may hold just `vocabulary`'s rows."""
        return compacted(self.model.to(self.processes.device), vocabulary)

    def stepper(
        self, runner: Runner, compact: Compact, train: Train, answer_only: bool, micro: int | None
    ) -> Stepper:
        """Return what takes the optimizer steps, on at most `micro` samples at a time."""
        optimizer = make_optimizer(self.model, train, compact.full_rows)
        return Stepper(runner, optimizer, self.processes, answer_only, micro, train.precision)

    def evaluate(self, work: Callable[[], T]) -> T:
        """Run `work`, which uses the model between steps and needs no gradients."""
        return work()

    def gather(self, load: Callable[[], Model]) -> "Model | None":
        """Return the whole trained model, at least in the process that leads.

        Args:
            load: Loads the untrained model again, should the weights need a new home.
        """
        return self.model
