"""Ways to take a set of per-entity statistics out of a probe's reach."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recency.evidence.folds import FOLDS, Task
from recency.plumbing.seeds import stream
from recency.probes.grid import Prober
from recency.settings.schema import Probe

ACTIVATION_STATISTICS = ["norm", "max", "mean", "std", "skewness", "kurtosis"]
FEWEST_ROWS = 40  # below this, a matched or balanced set gives no estimate
_SHUFFLES = 10
_CALIPER = 0.1  # standard deviations of the propensity score


def activation_statistics(column: np.ndarray) -> np.ndarray:
    """Return the `ACTIVATION_STATISTICS` of each row of (entity, hidden), as (entity, 6)."""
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
    """Choose training rows with equally many of each cohort in every joint bin of the statistics.

    Args:
        values: The statistics, (entity, statistic).
        late: Whether each entity is in the later cohort, (entity,).
        train: Whether each entity may be chosen, (entity,).
        bins: How many bins each statistic gets.
        binning: "quantile" for equally full bins, or "uniform" for equally wide ones.
        rng: The source of the choice within a bin.

    Returns:
        Whether each entity was chosen, (entity,).
    """
    rows = rng.permutation(np.flatnonzero(train))
    chosen, cuts = values[rows], np.arange(1, bins) / bins
    if binning == "quantile":
        edges = np.quantile(chosen, cuts, axis=0)
    else:
        edges = chosen.min(0) + cuts[:, None] * np.ptp(chosen, axis=0)
    places = [np.searchsorted(e, v, "right") for e, v in zip(edges.T, chosen.T, strict=True)]
    cell = pd.factorize(np.ravel_multi_index(places, [bins] * len(places)))[0]
    side = 2 * cell + late[rows]
    quota = np.bincount(side, minlength=2 * cell.max() + 2).reshape(-1, 2).min(1)
    turn = pd.Series(side).groupby(side).cumcount().to_numpy()
    return np.isin(np.arange(len(train)), rows[turn < quota[cell]])


def random_rows(
    late: np.ndarray, train: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose `count` of the `train` rows at random, half from each cohort, as an (entity,) mask."""
    sides = (np.flatnonzero(train & side) for side in (late, ~late))
    chosen = [rng.choice(rows, count // 2, replace=False) for rows in sides]
    return np.isin(np.arange(len(train)), chosen)


def reader_scores(values: np.ndarray, task: Task) -> np.ndarray:
    """Return held-out scores of a logistic regression on (entity, statistic) `values` alone."""
    return Prober(Probe(C=1, features="standardised")).cross_validate(values, task)


def matched_rows(values: np.ndarray, task: Task) -> np.ndarray:
    """Pair entities of the two cohorts whose (entity, statistic) `values` predict the cohort alike.

    Pairs lie within one test fold. Returns whether each entity is in a pair, (entity,).
    """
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


def matched_task(values: np.ndarray, task: Task, strata: np.ndarray | None = None) -> Task | None:
    """Return `task` on just the rows of `matched_rows`, or None if too few remain.

    With (entity,) `strata`, each stratum is matched apart from the others.
    """
    strata = np.zeros(len(values)) if strata is None else strata
    parts = (replace(task, used=task.used & (strata == s)) for s in np.unique(strata[task.used]))
    pairs = np.any([matched_rows(values, part) for part in parts], axis=0)
    return replace(task, used=pairs) if pairs.sum() >= FEWEST_ROWS else None


def cost_of_the_label(scores: np.ndarray, values: np.ndarray, task: Task, seed: int) -> float:
    """Return the accuracy that regressing `values` out would cost a probe that does not read them.

    Statistics that predict the cohort take the cohort with them when they are regressed out. To
    measure that alone, the probe's held-out (entity,) `scores` are shuffled within each cohort,
    which keeps their accuracy and cuts every other tie to the statistics.
    """
    rng, losses = stream(seed, "label alone"), []
    design = _design(values)[task.used]
    late, unrelated = task.late[task.used], scores.astype(float)
    for _ in range(_SHUFFLES):
        shuffled = scores[task.used].astype(float)
        for side in (late, ~late):
            shuffled[side] = rng.permutation(shuffled[side])
        unrelated[task.used] = shuffled - design @ np.linalg.lstsq(design, shuffled, rcond=1e-8)[0]
        losses.append(task.accuracy(scores) - task.accuracy(unrelated))
    return float(np.mean(losses))


def _design(values: np.ndarray) -> np.ndarray:
    standard = (values - values.mean(0)) / np.maximum(values.std(0), 1e-12)
    return np.column_stack([standard, np.ones(len(values))])


def residual_scores(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task
) -> np.ndarray:
    """Probe what the (entity, statistic) `values` cannot linearly predict of `column`.

    Returns held-out scores, (entity,). Read them beside `cost_of_the_label`.
    """
    design, scores = _design(values), []
    for train in task.masks():
        left = column - design @ np.linalg.lstsq(design[train], column[train], rcond=1e-8)[0]
        scores.append(prober.fit(left, task.late, train[None]).scores(left[None])[0, 0])
    return task.held_out(np.stack(scores))
