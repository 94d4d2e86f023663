"""Train a model that no one device holds, with PyTorch's per-parameter sharding (`fully_shard`).

Each process keeps some whole rows of every weight. The optimizer sees just those, as plain tensors.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from recency.corpus.encoding import Example
from recency.models.anatomy import Model, blocks
from recency.models.precision import autocast
from recency.models.runner import Runner
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Train
from recency.training.compact import Compact, compacted
from recency.training.placement import Placement, T
from recency.training.step import (
    MAX_GRADIENT_NORM,
    Stepper,
    make_optimizer,
    scored_tokens,
    summed_loss,
)


class _Root(nn.Module):
    """Runs any function as its forward pass, during which the weights outside blocks are whole."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T]) -> T:
        return work()


class Shards(Placement):
    """Splits `model` among the processes' devices. All processes must make the same calls."""

    sharded = True

    def placed(self, vocabulary: Sequence[int] | None) -> AbstractContextManager[Compact]:
        """Leave the model whole and on the host, where it is cut, since it may fit no device."""
        return compacted(self.model, None)

    def stepper(
        self, runner: Runner, compact: Compact, train: Train, answer_only: bool, micro: int | None
    ) -> Stepper:
        """Shard the model in place, and return a stepper for this process's rows."""
        model, group = self.model, self.processes
        mesh = init_device_mesh(group.device.type, (group.size,))
        for block in blocks(model):
            fully_shard(block, mesh=mesh)
        self._root: Any = fully_shard(_Root(model), mesh=mesh)
        runner.move(group.device)
        self._trained = {n: w for n, w in model.named_parameters() if w.requires_grad}
        self._local_rows = {w: w.to_local().detach() for w in self._trained.values()}
        full_rows = {rows: len(weight) for weight, rows in self._local_rows.items()}
        optimizer = make_optimizer(model, train, full_rows, self._local_rows, group.add_up)
        return ShardedStepper(self, runner, optimizer, group, answer_only, micro, train.precision)

    def call(self, work: Callable[[], T]) -> T:
        """Run `work` as a forward pass. The backward pass frees the weights that it gathered."""
        return self._root(work)

    @torch.no_grad()
    def evaluate(self, work: Callable[[], T]) -> T:
        """Run `work`, which may use the model in any way that all processes share."""
        result = self._root(work)
        self._root.reshard()
        return result

    def take_gradients(self) -> None:
        """Move the last backward passes' gradients to the plain tensors that the optimizer sees."""
        for weight, rows in self._local_rows.items():
            rows.data = weight.to_local().detach()
            rows.grad = None if weight.grad is None else weight.grad.to_local()
            weight.grad = None

    def gather(self, load: Callable[[], Model]) -> "Model | None":
        """Copy the trained weights into a new, unsharded model in the process that leads."""
        whole = load() if self.processes.leads else None
        with torch.no_grad():
            for name, weight in self._trained.items():
                gathered = weight.full_tensor()
                if whole is not None:
                    whole.get_parameter(name).copy_(gathered)
        self.processes.wait()
        return whole


class ShardedStepper(Stepper):
    """Takes optimizer steps on this process's rows of a sharded model.

    Every process runs equally many passes, since each pass gathers weights from all of them.
    """

    def __init__(self, shards: Shards, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._shards = shards

    def gradient(self, batch: Sequence[Example]) -> Tensor:
        """Compute this process's rows of the batch's gradient, and return the mean loss."""
        group, tokens = self.processes, scored_tokens(batch, self.answer_only)
        share, most = batch[group.rank :: group.size], math.ceil(len(batch) / group.size)
        size, total = self.micro_batch or most, torch.zeros((), device=group.device)
        self.optimizer.zero_grad()
        for start in range(0, most, size):
            part = share[start : start + size]
            try:
                loss = self._loss(part or batch[:1]) * bool(part) / tokens
                (loss * group.size).backward()  # the processes' gradients are averaged
            except torch.OutOfMemoryError:
                raise RecencyError(
                    f"A GPU ran out of memory. Set compute.micro_batch below {size}, or raise "
                    "compute.processes."
                ) from None
            total += loss.detach()
        self._shards.take_gradients()
        group.add_up([total])
        return total

    def _loss(self, examples: Sequence[Example]) -> Tensor:
        with autocast(self.runner.device, self.precision):
            return self._shards.call(lambda: summed_loss(self.runner, examples, self.answer_only))

    def clip(self) -> None:
        """Clip the gradient by the norm of all the processes' rows together."""
        gradients = [rows.grad for rows in self.weights if rows.grad is not None]
        square = torch.nn.utils.get_total_norm(gradients).square()
        self.processes.add_up([square])
        torch.nn.utils.clip_grads_with_norm_(self.weights, MAX_GRADIENT_NORM, square.sqrt())
