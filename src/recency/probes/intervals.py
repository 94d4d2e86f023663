"""95% intervals. They cover the sampling of entities and leave out training-seed variance."""

import math

import numpy as np
from scipy import special

from recency.probes.splits import Task

# In cross-validation each entity helps to train the probe that scores the others. With no signal,
# that raises an accuracy's variance by 2/pi of the binomial one and doubles a mean score's.
ACCURACY_INFLATION = 1 + 2 / math.pi
SCORE_INFLATION = 2.0

Estimate = dict[str, float]


def critical(tests: int = 1, freedom: float = math.inf) -> float:
    """The two-sided 95% quantile, with Bonferroni's correction for `tests` intervals."""
    level = 1 - 0.025 / tests
    return float(special.ndtri(level) if math.isinf(freedom) else special.stdtrit(freedom, level))


def around(value: float, half_width: float) -> Estimate:
    return {"value": value, "ci_low": value - half_width, "ci_high": value + half_width}


def proportion(share: float, count: float, tests: int = 1) -> Estimate:
    """Wilson's interval."""
    pull = critical(tests) ** 2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return {"accuracy": share, "ci_low": centre - half, "ci_high": centre + half}


def mean(values: np.ndarray, tests: int = 1, inflation: float = 1) -> Estimate:
    error = math.sqrt(inflation * values.var(ddof=1) / len(values))
    return around(float(values.mean()), critical(tests, len(values) - 1) * error)


def _by_cohort(task: Task, values: np.ndarray) -> list[np.ndarray]:
    """Each cohort's independent values: one per entity, or each group's mean."""
    parts = []
    for rows in (task.used & ~task.late, task.used & task.late):
        if task.groups is None:
            parts.append(values[rows].astype(float))
        else:
            group = np.unique(task.groups[rows], return_inverse=True)[1]
            parts.append(np.bincount(group, values[rows]) / np.bincount(group))
    return parts


def accuracy(
    task: Task, scores: np.ndarray, tests: int = 1, inflation: float = ACCURACY_INFLATION
) -> Estimate:
    """The balanced accuracy of held-out scores."""
    parts = _by_cohort(task, (scores > 0) == task.late)
    count = 4 / sum(1 / len(part) for part in parts)
    share = float(np.mean([part.mean() for part in parts]))
    spread = sum(part.var() / len(part) for part in parts) / 4
    if task.groups is not None and spread > 0:
        count = min(share * (1 - share) / spread, task.used.sum())
        inflation = SCORE_INFLATION  # a group's accuracy behaves like a mean score
    return proportion(share, count / inflation, tests)


def advantage(task: Task, scores: np.ndarray, rival: np.ndarray, tests: int = 1) -> Estimate:
    """The paired difference in balanced accuracy between two sets of held-out scores."""
    gains = ((scores > 0) == task.late).astype(float) - ((rival > 0) == task.late)
    parts = _by_cohort(task, gains)
    # One imagined win and loss keep a small sample with no disagreement from looking certain.
    variance = sum(np.append(part, [-1, 1]).var() / len(part) for part in parts) / 4
    value = float(np.mean([part.mean() for part in parts]))
    return around(value, critical(tests) * math.sqrt(ACCURACY_INFLATION * variance))


def auc(positive: np.ndarray, scores: np.ndarray, inflation: float = 1) -> Estimate | None:
    """The area under the ROC curve with DeLong's interval; None without two of each class."""
    high, low = np.sort(scores[positive]), np.sort(scores[~positive])
    if min(len(high), len(low)) < 2:
        return None

    def placements(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        below, through = np.searchsorted(among, values), np.searchsorted(among, values, "right")
        return (below + through) / (2 * len(among))

    ups, downs = placements(high, low), placements(low, high)
    variance = ups.var(ddof=1) / len(ups) + downs.var(ddof=1) / len(downs)
    estimate = around(float(ups.mean()), critical() * math.sqrt(inflation * variance))
    return {key: min(max(value, 0.0), 1.0) for key, value in estimate.items()}


def covers(estimate: Estimate, value: float) -> bool:
    return estimate["ci_low"] <= value <= estimate["ci_high"]
