"""Three ways to take a set of per-entity statistics out of a probe's reach."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recency.evidence.folds import FOLDS, Task
from recency.probes.grid import Prober
from recency.recipe.schema import Probe

ACTIVATION_STATISTICS = ["norm", "max", "mean", "std", "skewness", "kurtosis"]
FEWEST_ROWS = 40  # below this, a matched or balanced set gives no estimate
_CALIPER = 0.1  # standard deviations of the propensity score


def activation_statistics(column: np.ndarray) -> np.ndarray:
    """(entity, hidden) -> (entity, 6), in the order of `ACTIVATION_STATISTICS`."""
    from scipy import stats

    x = column.astype(np.float64)
    moments = [x.mean(1), x.std(1), stats.skew(x, axis=1), stats.kurtosis(x, axis=1)]
    return np.stack([np.linalg.norm(x, axis=1), x.max(1), *moments], axis=1)


def balanced_rows(
    values: np.ndarray,
    late: np.ndarray,
    train: np.ndarray,
    bins: int,
    binning: str,
    rng: np.random.Generator,
) -> np.ndarray:
    """Training rows with equally many of each cohort in every joint bin of all the statistics."""
    rows = rng.permutation(np.flatnonzero(train))
    own, cuts = values[rows], np.arange(1, bins) / bins
    if binning == "quantile":
        edges = np.quantile(own, cuts, axis=0)
    else:
        edges = own.min(0) + cuts[:, None] * np.ptp(own, axis=0)
    places = [np.searchsorted(e, v, "right") for e, v in zip(edges.T, own.T, strict=True)]
    cell = pd.factorize(np.ravel_multi_index(places, [bins] * len(places)))[0]
    side = 2 * cell + late[rows]
    quota = np.bincount(side, minlength=2 * cell.max() + 2).reshape(-1, 2).min(1)
    turn = pd.Series(side).groupby(side).cumcount().to_numpy()
    return np.isin(np.arange(len(train)), rows[turn < quota[cell]])


def random_rows(
    late: np.ndarray, train: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """An (entity,) mask of `count` of the `train` rows, half from each cohort."""
    sides = (np.flatnonzero(train & side) for side in (late, ~late))
    chosen = [rng.choice(rows, count // 2, replace=False) for rows in sides]
    return np.isin(np.arange(len(train)), chosen)


def reader_scores(values: np.ndarray, task: Task) -> np.ndarray:
    """Held-out scores of a logistic regression on (entity, statistic) `values` alone."""
    return Prober(Probe(C=1, features="standardised")).cross_validate(values, task)


def matched_rows(values: np.ndarray, task: Task) -> np.ndarray:
    """In each test fold, pairs from the two cohorts whose statistics predict the cohort alike."""
    propensity = reader_scores(values, task)
    matched = np.zeros(len(values), bool)
    for fold in range(FOLDS):
        rows = np.flatnonzero(task.used & (task.folds == fold))
        reach = _CALIPER * propensity[rows].std()
        waiting: list[int] = []
        for row in rows[np.argsort(propensity[rows], kind="stable")]:
            other = waiting[-1] if waiting else row
            if task.late[other] != task.late[row] and propensity[row] - propensity[other] <= reach:
                matched[[row, waiting.pop()]] = True
            else:
                waiting.append(row)
    return matched


def matched_task(values: np.ndarray, task: Task) -> Task | None:
    """`task` on just the rows of `matched_rows`; None if too few remain."""
    pairs = matched_rows(values, task)
    return replace(task, used=pairs) if pairs.sum() >= FEWEST_ROWS else None


def residual_scores(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task
) -> np.ndarray:
    """Held-out scores of a probe on what the statistics cannot linearly predict of a column."""
    design = (values - values.mean(0)) / np.maximum(values.std(0), 1e-12)
    design = np.column_stack([design, np.ones(len(design))])
    scores = []
    for train in task.masks():
        left = column - design @ np.linalg.lstsq(design[train], column[train], rcond=1e-8)[0]
        scores.append(prober.fit(left, task.late, train[None]).scores(left[None])[0, 0])
    return task.held_out(np.stack(scores))
