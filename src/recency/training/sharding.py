"""Train a model that no one device holds, with PyTorch's per-parameter sharding (`fully_shard`).

Each process keeps some whole rows of every weight. The optimizer sees just those, as plain tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from recency.corpus.encoding import Example
from recency.models.anatomy import blocks
from recency.models.precision import autocast
from recency.models.processes import ProcessGroup
from recency.plumbing.errors import RecencyError
from recency.training.step import MAX_GRADIENT_NORM, Stepper, scored_tokens, summed_loss

T = TypeVar("T")


class _Root(nn.Module):
    """The weights outside the blocks are whole during its forward pass, which runs any `work`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], T]) -> T:
        return work()


class Shards:
    """Shards `model` in place, onto the processes' devices. All must make the same calls."""

    def __init__(self, model: Any, processes: ProcessGroup) -> None:
        mesh = init_device_mesh(processes.device.type, (processes.size,))
        for block in blocks(model):
            fully_shard(block, mesh=mesh)
        self._root: Any = fully_shard(_Root(model), mesh=mesh)
        self._trained = {n: w for n, w in model.named_parameters() if w.requires_grad}
        # For each trained weight, this process's rows.
        self.own = {w: w.to_local().detach() for w in self._trained.values()}
        self.full_rows = {rows: len(weight) for weight, rows in self.own.items()}

    def call(self, work: Callable[[], T]) -> T:
        """Run `work`, which may use the model in any way that all processes share."""
        found = self._root(work)
        if not torch.is_grad_enabled():  # otherwise the backward pass does this
            self._root.reshard()
        return found

    def take_gradients(self) -> None:
        """Move the last backward passes' gradients to `own`."""
        for weight, rows in self.own.items():
            rows.data = weight.to_local().detach()
            rows.grad = None if weight.grad is None else weight.grad.to_local()
            weight.grad = None

    @torch.no_grad()
    def copy_to(self, whole: Any) -> None:
        """Give the trained weights to an unsharded model, in the processes that pass one."""
        for name, weight in self._trained.items():
            gathered = weight.full_tensor()
            if whole is not None:
                whole.get_parameter(name).copy_(gathered)


class ShardedStepper(Stepper):
    """Every process runs equally many passes, since each one gathers weights from all."""

    def __init__(self, shards: Shards, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._shards = shards

    def gradient(self, batch: Sequence[Example]) -> Tensor:
        """This process's rows of the gradient of the whole batch's mean loss."""
        group, tokens = self.processes, scored_tokens(batch, self.answer_only)
        mine, most = batch[group.rank :: group.size], math.ceil(len(batch) / group.size)
        size, total = self.micro_batch or most, torch.zeros((), device=group.device)
        self.optimizer.zero_grad()
        for start in range(0, most, size):
            part = mine[start : start + size]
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
        """By the norm of all the processes' rows together."""
        gradients = [rows.grad for rows in self.weights if rows.grad is not None]
        square = torch.nn.utils.get_total_norm(gradients).square()
        self.processes.add_up([square])
        torch.nn.utils.clip_grads_with_norm_(self.weights, MAX_GRADIENT_NORM, square.sqrt())
