"""Section 3.5: every entity is in both phases. Can a probe date one exact training sample?

Each question type has its own probe and both phases weigh the same within it, so the type cannot
give the label away. An entity's samples share a fold.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.probes.splits import make_folds
from recency.studies.result import Result


@dataclass(frozen=True)
class _OneQuestion(Cache):
    """The entities that were trained on a question, each at its sample of that question."""

    samples: np.ndarray

    def column(self, cell: Cell) -> np.ndarray:
        return super().column(cell)[np.arange(len(self.samples)), self.samples]


def run(prober: Prober, before: Cache, after: Cache) -> Result:
    metrics, rows = {}, []
    for moment, cache in (("before_mixing", before), ("after_mixing", after)):
        facts, phases = cache.values("fact"), cache.values("phase")
        folds = make_folds(cache.cohorts, prober.seed)
        gains, total = np.zeros(len(facts)), np.zeros(len(facts))
        for fact in np.unique(facts):
            entities, samples = np.nonzero((facts == fact) & (phases != "neither"))
            task = replace(prober.task(phases[samples], "early", "late"), folds=folds[entities])
            data = cache.data.isel(entity=entities)
            grid = prober.grid(_OneQuestion(data, samples), task)
            rows.append({"moment": moment, "question": fact, **grid.headline()})
            weights = np.where(task.late, 1 / task.late.sum(), 1 / (~task.late).sum())
            gains[entities] += weights * ((grid.nested_scores > 0) == task.late)
            total[entities] += weights
        metrics[moment] = _pooled(gains, total)
    return Result(metrics, {"questions": pd.DataFrame(rows)})


def _pooled(gains: np.ndarray, total: np.ndarray) -> intervals.Estimate:
    """The mean of the questions' balanced accuracies, with entities as the independent units."""
    share = float(gains.sum() / total.sum())
    variance = float(((gains - share * total) ** 2).sum() / total.sum() ** 2)
    count = share * (1 - share) / variance if variance > 1e-20 else len(total)
    return intervals.proportion(share, count / intervals.ACCURACY_INFLATION)
