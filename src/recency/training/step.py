"""Take one optimizer step on one batch, however that is split into passes and processes."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.anatomy import Model
from recency.models.precision import autocast, rounded
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.models.scoring import predict, run_targets
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Train
from recency.training.adafactor import Adafactor
from recency.training.cross_entropy import head_loss

MAX_GRADIENT_NORM = 1.0


def make_optimizer(
    model: Model,
    train: Train,
    full_rows: Mapping[Tensor, int],
    own: Mapping[Tensor, Tensor] | None = None,
    add_up: Callable[[list[Tensor]], None] = lambda _: None,
) -> torch.optim.Optimizer:
    """Make the optimizer that `train` names. Each group's `scale` multiplies its learning rate.

    Its `decay` is `train.weight_decay`, which `Stepper` applies alike for every optimizer.

    Args:
        model: The model, of which every weight that requires a gradient is trained.
        train: The recipe's training settings.
        full_rows: The true height of each weight that holds only some of its rows.
        own: For a sharded model, this process's rows of each weight.
        add_up: For a sharded model, sums a list of tensors in place over the processes.
    """
    embedding = model.get_input_embeddings().weight
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [w for w in weights if w is not embedding], "scale": 1.0}
    ]
    if embedding.requires_grad:
        groups.append({"params": [embedding], "scale": train.embedding_lr_scale})
    for group in groups:
        group["decay"] = train.weight_decay
        group["params"] = [own[weight] if own else weight for weight in group["params"]]
    if train.optimizer == "adafactor":
        return Adafactor(groups, train.lr, full_rows, add_up)
    if train.optimizer == "adamw":
        return torch.optim.AdamW(groups, train.lr, weight_decay=0.0, fused=True)
    if train.optimizer == "lion":
        from lion_pytorch import Lion

        return Lion(groups, train.lr, weight_decay=0.0)
    return torch.optim.SGD(groups, train.lr)


def weights_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """List every weight that `optimizer` updates."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def scored_tokens(examples: Sequence[Example], answer_only: bool) -> int:
    """Count the tokens that `summed_loss` covers."""
    return sum(len(e.tokens) - (e.answer if answer_only else 1) for e in examples)


def summed_loss(runner: Runner, examples: Sequence[Example], answer_only: bool) -> Tensor:
    """Return the cross-entropy summed over every token but the first, or just the answers'."""
    done, rows, targets, _ = run_targets(runner, examples, answer_only)
    if not runner.packed:
        return predict(runner, done, rows).losses(targets).sum()
    return packed_loss(runner, done.rows, rows, targets, answer_only)


def packed_loss(
    runner: Runner, hidden: Tensor, rows: Tensor, targets: Tensor, answer_only: bool
) -> Tensor:
    """Return the summed cross-entropy of `targets` after these `rows` of a tree's final states."""
    if answer_only:
        if runner.device.type == "cpu":
            needed, rows = rows.unique(return_inverse=True)
        else:  # `unique` would make the host wait, to save a few rows
            needed, rows = rows, torch.arange(len(rows), device=rows.device)
        hidden = hidden[F.pad(needed, (0, rounded(len(needed), runner.device) - len(needed)))]
    return head_loss(hidden, runner.head(), rows, targets)


class Stepper:
    """Takes optimizer steps. When a GPU's memory runs out it halves `micro_batch` and goes on.

    Args:
        runner: The model to train.
        optimizer: Its optimizer, from `make_optimizer`.
        processes: The processes that share each batch.
        answer_only: Whether the loss covers just the answers.
        micro_batch: The most samples in one forward pass. By default there is no limit.
        precision: The setting `train.precision`.
    """

    def __init__(
        self,
        runner: Runner,
        optimizer: torch.optim.Optimizer,
        processes: ProcessGroup,
        answer_only: bool = False,
        micro_batch: int | None = None,
        precision: str = "auto",
    ) -> None:
        self.runner, self.optimizer, self.processes = runner, optimizer, processes
        self.answer_only, self.micro_batch, self.precision = answer_only, micro_batch, precision
        self.weights = weights_of(optimizer)
        # While `training.replay` has a CUDA graph of the batches, this takes `gradient`'s place.
        self.graph: Callable[[Sequence[Example]], Tensor] | None = None

    def step(self, batch: Sequence[Example], lr: float) -> Tensor:
        """Train on `batch` at the rate `lr`, and return its mean loss, still on the device."""
        loss = self.gradient(batch)
        self.clip()
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["scale"]
        for weight, share in self.left_after([lr]).items():
            if weight.grad is not None:
                weight.data.mul_(share)
        self.optimizer.step()
        return loss

    def left_after(self, rates: Iterable[float]) -> dict[Tensor, float]:
        """Return the share of each weight that decay leaves, after steps at these `rates`.

        Biases and norms do not decay, as in transformers' `Trainer`.
        """
        groups, lrs = self.optimizer.param_groups, list(rates)
        left: dict[Tensor, float] = {}
        for group in (group for group in groups if group.get("decay")):
            share = math.prod(1 - lr * group["scale"] * group["decay"] for lr in lrs)
            left |= {weight: share for weight in group["params"] if weight.dim() > 1}
        return left

    def clip(self) -> None:
        """Scale the gradient down to the largest norm allowed."""
        torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)

    def gradient(self, batch: Sequence[Example]) -> Tensor:
        """Set the weights' gradients to those of the batch's mean loss, and return that loss."""
        if self.graph:
            return self.graph(batch)
        tokens = scored_tokens(batch, self.answer_only)
        share = batch[self.processes.rank :: self.processes.size]
        loss = None
        while loss is None:
            size = min(self.micro_batch or len(batch), max(len(share), 1))
            try:
                loss = self._accumulate(share, size, tokens)
            except torch.OutOfMemoryError:
                if size == 1:
                    raise RecencyError(
                        "One sample does not fit in the GPU's memory. Stop whatever else uses it, "
                        "choose a smaller model, or use a larger GPU."
                    ) from None
                self.micro_batch = (size + 1) // 2
                print(f"Out of memory: now {self.micro_batch} samples at a time.", file=sys.stderr)
        if self.processes.size > 1:
            for weight in self.weights:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self.processes.add_up([loss, *(w.grad for w in self.weights if w.grad is not None)])
        return loss

    def _accumulate(self, examples: Sequence[Example], size: int, tokens: int) -> Tensor:
        self.optimizer.zero_grad()
        total = torch.zeros((), device=self.runner.device)
        for start in range(0, len(examples), size):
            with autocast(self.runner.device, self.precision):
                loss = summed_loss(self.runner, examples[start : start + size], self.answer_only)
            (loss / tokens).backward()
            total += loss.detach() / tokens
        return total
