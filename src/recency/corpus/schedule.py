"""Which samples a row trains on at each step and at what rate, and what that gives each entity.

Every random choice follows from the seed and the step. So a resumed run repeats none, and any
checkpoint's exposures can be worked out again from its manifest, without its weights.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recency.corpus.samples import epoch_order, one_epoch
from recency.corpus.store import Corpus
from recency.plumbing.seeds import stream
from recency.settings.schema import Row, Train

NEVER = -1  # The first and last step of an entity that was never trained on.


@dataclass(frozen=True)
class Schedule:
    """The batches and learning rates of one row of the checkpoint tree.

    Attributes:
        corpus: The entities and their samples.
        row: What to train on, and for how many epochs.
        train: The recipe's training settings.
        seed: The recipe's seed.
        first_step: How many steps the row's ancestors took together.
    """

    corpus: Corpus
    row: Row
    train: Train
    seed: int
    first_step: int

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The samples of one epoch before shuffling. A repeated sample stands once per repeat."""
        return one_epoch(self.corpus, self.row)

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch, of which the last may be short."""
        return math.ceil(len(self.samples) / self.train.batch_size)

    @property
    def steps(self) -> int:
        """The number of optimizer steps that this row takes, without those of its ancestors."""
        return self.steps_per_epoch * self.row.epochs

    def batches(self, epoch: int) -> list[np.ndarray]:
        """Return each batch of `epoch`, counted from 0, as positions in `samples`."""
        cohorts = self.corpus.cohorts(self.row.partition)[self.samples["entity"]]
        order = epoch_order(cohorts, self.row, stream(self.seed, "order", self.first_step, epoch))
        return np.split(order, range(self.train.batch_size, len(order), self.train.batch_size))

    def lr(self, step: int) -> float:
        """Return the learning rate at `step`, counted from 0 within this row."""
        peak, warmup = self.row.lr or self.train.lr, self.train.warmup
        rising = int(warmup) if warmup >= 1 else math.ceil(warmup * self.steps)
        if step < rising:
            return peak * step / rising
        return peak * self.row.share_of_peak(self.train, (step - rising) / (self.steps - rising))

    @cached_property
    def tracked_steps(self) -> list[int]:
        """The numbers of steps after which a tracked row is captured, from 0 to all of them."""
        track = self.row.track
        epochs = track if isinstance(track, list) else range(self.row.epochs)
        steps = (min(round(epoch * self.steps_per_epoch), self.steps) for epoch in epochs)
        return sorted({0, *steps, self.steps}) if track else []

    def entities_by_step(self) -> Iterator[np.ndarray]:
        """Yield, for each of this row's steps, the entity of every sample in its batch."""
        entities = self.samples["entity"].to_numpy()
        for epoch in range(self.row.epochs):
            yield from (entities[batch] for batch in self.batches(epoch))

    def last_steps(self, before: np.ndarray) -> np.ndarray:
        """Return each entity's step of last exposure, (entity,), given those `before` this row."""
        after = before.copy()
        for step, entities in enumerate(self.entities_by_step(), self.first_step):
            after[entities] = step
        return after


def count_exposures(
    corpus: Corpus, history: Sequence[Mapping[str, Any]], train: Train, seed: int
) -> dict[str, np.ndarray]:
    """Replay a history's batches, and count what each entity was given.

    Args:
        corpus: The corpus that the history was trained on.
        history: Its rows, oldest first, as a checkpoint's manifest lists them.
        train: The training settings of all those rows.
        seed: Their seed.

    Returns:
        Three (entity,) arrays. `exposures` counts the samples about the entity that were trained
        on, `first_step` is the step of the first along the whole history, or -1, and `lr_sum` adds
        up the learning rates at which they were trained.
    """
    count, step = len(corpus.entities), 0
    exposures, first_step, lr_sum = np.zeros(count, int), np.full(count, NEVER), np.zeros(count)
    for record in history:
        row = Row.model_validate({key: record[key] for key in Row.model_fields if key in record})
        schedule = Schedule(corpus, row, train, seed, step)
        for step_in_row, entities in enumerate(schedule.entities_by_step()):
            first_step[entities[exposures[entities] == 0]] = step + step_in_row
            np.add.at(exposures, entities, 1)
            np.add.at(lr_sum, entities, schedule.lr(step_in_row))
        step += schedule.steps
    return {"exposures": exposures, "first_step": first_step, "lr_sum": lr_sum}
