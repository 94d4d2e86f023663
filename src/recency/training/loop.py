"""The epochs of one checkpoint."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress as progress_bar
from recency.plumbing.seeds import stream
from recency.recipe.schema import Row, Train
from recency.training.resume import Saved
from recency.training.samples import EncodedSamples, epoch_order
from recency.training.step import Stepper

_CHECK_EVERY = 20  # steps; reading a loss makes the host wait for the GPU


@dataclass(frozen=True)
class Schedule:
    """Every random choice follows from the seed and the step, so a resumed run repeats none."""

    encoded: EncodedSamples
    row: Row
    train: Train
    seed: int
    first_step: int  # along the whole history

    @property
    def steps_per_epoch(self) -> int:
        """The last batch may be short."""
        return math.ceil(len(self.encoded.examples) / self.train.batch_size)

    @property
    def steps(self) -> int:
        """Of this checkpoint alone."""
        return self.steps_per_epoch * self.row.epochs

    def batches(self, epoch: int) -> list[np.ndarray]:
        """The indexes of each batch's examples, which depend on the seed and `epoch` alone."""
        order = epoch_order(
            self.encoded, self.row, stream(self.seed, "order", self.first_step, epoch)
        )
        return np.split(order, range(self.train.batch_size, len(order), self.train.batch_size))

    def lr(self, step: int) -> float:
        """The learning rate at one of this checkpoint's steps."""
        return self.train.lr * (1 - step / self.steps if self.row.decay else 1)

    def last_steps(self, before: np.ndarray) -> np.ndarray:
        """Each entity's step of last exposure, (entity,), given those `before` it."""
        after = before.copy()
        start = self.first_step + self.steps - self.steps_per_epoch
        for step, batch in enumerate(self.batches(self.row.epochs - 1), start):
            after[self.encoded.entities[batch]] = step
        return after


def train_epochs(
    name: str,
    schedule: Schedule,
    stepper: Stepper,
    saved: Saved,
    after_epoch: Callable[[int], list[dict[str, Any]]],
) -> list[dict[str, Any]]:
    """Train, resuming from `saved` if it can. Returns all that `after_epoch` gave, from 0."""
    model, processes = stepper.runner.model, stepper.processes
    progress = saved.load(stepper.optimizer, schedule.row.epochs)
    processes.wait()
    if progress is None:
        progress = {"epoch": 0, "curves": after_epoch(0) if saved.writes else []}
    elif processes.leads:
        print(f"Resuming {name} after epoch {progress['epoch']}.", file=sys.stderr)
    step = progress["epoch"] * schedule.steps_per_epoch
    with progress_bar(
        None, name if processes.leads else None, total=schedule.steps, initial=step
    ) as bar:
        for epoch in range(progress["epoch"], schedule.row.epochs):
            dropout = stream(schedule.seed, "dropout", schedule.first_step, epoch, processes.rank)
            torch.manual_seed(int(dropout.integers(2**63)))
            model.train()
            for batch in schedule.batches(epoch):
                loss = stepper.step(
                    [schedule.encoded.examples[i] for i in batch], schedule.lr(step)
                )
                if step % _CHECK_EVERY == 0:
                    bar.set_postfix(loss=_finite(loss.item(), name, step), refresh=False)
                step += 1
                bar.update()
            model.eval()
            _finite(torch.nn.utils.get_total_norm(stepper.weights).item(), name, step)
            if saved.writes:
                curves = progress["curves"] + after_epoch(epoch + 1)
                _finite(sum(point["value"] for point in curves), name, step)
                progress = {"epoch": epoch + 1, "curves": curves}
                saved.save(stepper.optimizer, progress)
    return progress["curves"]


def _finite(value: float, name: str, step: int) -> float:
    if not math.isfinite(value):
        raise RecencyError(
            f"Training {name} diverged by step {step}: the loss or a weight is not finite. Lower "
            "train.lr."
        )
    return value
