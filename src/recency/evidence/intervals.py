"""Compute 95% intervals, which cover the sampling of entities but not of training seeds.

An estimate is a dict with `ci_low`, `ci_high` and either `accuracy` or `value`. `scores` are held
out and have shape (entity,), and a positive one means the later cohort.

Three arguments mean the same throughout. `tests` is the number of intervals that this one is among,
for Bonferroni's correction. `groups` has shape (entity,) and gives one id to entities that may
depend on each other. `inflation` is a factor on the variance that allows for cross-validation, and
should be 1 for one fixed held-out set.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from recency.evidence.folds import Task

# In cross-validation each entity helps to train the probe that scores the others. With no signal,
# that raises an accuracy's variance by 2/pi of the binomial one and doubles a mean score's.
# docs/method.md derives both.
ACCURACY_INFLATION = 1 + 2 / math.pi
SCORE_INFLATION = 2.0

Estimate = dict[str, Any]


def critical(tests: int = 1, freedom: float = math.inf) -> float:
    """Return the two-sided 95% quantile of the normal, or of Student's t for finite `freedom`."""
    level = 1 - 0.025 / tests
    return float(special.ndtri(level) if math.isinf(freedom) else special.stdtrit(freedom, level))


def around(value: float, half_width: float) -> Estimate:
    """Return an estimate whose interval reaches `half_width` to either side of `value`."""
    return {"value": value, "ci_low": value - half_width, "ci_high": value + half_width}


def within(estimate: Estimate, low: float, high: float) -> Estimate:
    """Cut an estimate to the values that are possible, which a symmetric interval may pass."""
    return {key: float(np.clip(value, low, high)) for key, value in estimate.items()}


def centre(estimate: Mapping[str, Any]) -> float:
    """Return an estimate's point value, whether it is called `accuracy` or `value`."""
    return estimate.get("accuracy", estimate.get("value"))


def proportion(share: float, count: float, tests: int = 1) -> Estimate:
    """Return Wilson's interval for a `share` of successes in `count` independent trials."""
    pull = critical(tests) ** 2 / count
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return {"accuracy": share, "ci_low": middle - half, "ci_high": middle + half}


def mean(
    values: np.ndarray, tests: int = 1, inflation: float = 1, groups: np.ndarray | None = None
) -> Estimate:
    """Return the mean of two or more `values`, with Student's interval."""
    inflation *= design_effect(values - values.mean(), groups)
    error = math.sqrt(inflation * values.var(ddof=1) / len(values))
    return around(float(values.mean()), critical(tests, len(values) - 1) * error)


def summed_variance(influence: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Estimate the variance of a sum of centred (entity,) terms that may depend within `groups`.

    The result is never below that for independent terms, since a few groups can agree by luck.
    """
    variance = float(influence @ influence)
    if groups is None:
        return variance
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], influence)
    return max(variance, float(totals @ totals))


def design_effect(influence: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the factor, from 1 up, by which `groups` raise the variance of `summed_variance`."""
    return max(1.0, summed_variance(influence, groups) / max(summed_variance(influence), 1e-30))


def _influence(task: Task, values: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean of the two cohorts' means of `values`, and each entity's error term."""
    value, terms = 0.0, np.zeros(len(values))
    for rows in (task.used & ~task.late, task.used & task.late):
        side = values[rows].astype(float)
        value, terms[rows] = value + side.mean() / 2, (side - side.mean()) / (2 * len(side))
    return float(value), terms


def accuracy(
    task: Task, scores: np.ndarray, tests: int = 1, inflation: float = ACCURACY_INFLATION
) -> Estimate:
    """Return the balanced accuracy of `scores` on `task`, with Wilson's interval.

    The interval is that of an effective number of independent trials, which allows for cohorts of
    unequal size, for the task's groups and for `inflation`.
    """
    share, terms = _influence(task, task.right(scores))
    sides = [task.used & ~task.late, task.used & task.late]
    count = 4 / sum(1 / side.sum() for side in sides)
    if task.groups is not None:
        variance = summed_variance(terms, task.groups)
        whole = 4 / sum(1 / len(np.unique(task.groups[side])) for side in sides)
        count = min(share * (1 - share) / variance, count) if variance > 0 else whole
        if inflation > 1:
            inflation = SCORE_INFLATION  # a group's accuracy behaves like a mean score
    return proportion(share, count / inflation, tests)


def advantage(
    task: Task,
    scores: np.ndarray,
    rival: np.ndarray,
    tests: int = 1,
    inflation: float = ACCURACY_INFLATION,
    rival_task: Task | None = None,
) -> Estimate:
    """Estimate by how much the balanced accuracy of `scores` exceeds that of `rival`.

    The two are paired by entity, and both have shape (entity,). `rival_task` judges the rival by
    other labels, as for a shuffled control, or on a subset of the rows.
    """
    other = rival_task or task
    ours, our_terms = _influence(task, task.right(scores))
    theirs, their_terms = _influence(other, other.right(rival))
    terms, gains = our_terms - their_terms, task.right(scores).astype(float) - other.right(rival)
    variance = summed_variance(terms, task.groups) - summed_variance(terms)  # what groups add
    for rows in (task.used & task.late, task.used & ~task.late):
        # One imagined win and loss keep a small sample with no disagreement from looking certain.
        spread = np.append(2 * rows.sum() * terms[rows] + gains[rows].mean(), [-1, 1])
        variance += spread.var() / rows.sum() / 4
    return around(ours - theirs, critical(tests) * math.sqrt(inflation * variance))


def most_lost(task: Task, before: np.ndarray, after: np.ndarray) -> Estimate:
    """Estimate the fall in accuracy from `before` to `after`, less half of the lead over chance.

    It is paired by entity, and is above zero where more than half of the signal is gone.
    """
    value, terms = _influence(task, (task.right(before) + 0.5) / 2 - task.right(after))
    variance = ACCURACY_INFLATION * summed_variance(terms, task.groups)
    return around(value, critical() * math.sqrt(variance))


def gap(task: Task, values: np.ndarray, whole: np.ndarray) -> Estimate:
    """Estimate the gap between the cohorts' means of `values`, as a share of that of `whole`.

    Both are held-out (entity,) scores, such as one layer's part of a probe's score and all of it.
    """
    signs = np.where(task.late, 1, -1)
    (part, our_terms), (total, terms) = (_influence(task, signs * v) for v in (values, whole))
    variance = SCORE_INFLATION * summed_variance(our_terms - part / total * terms, task.groups)
    return around(part / total, critical() * math.sqrt(variance) / abs(total))


def auc_terms(positive: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Compute the area under the ROC curve, and each entity's term of its error after DeLong.

    Args:
        positive: Whether each entity is in the class that should score higher, (entity,).
        scores: Each entity's score, (entity,).

    Returns:
        The area and the (entity,) terms, or None unless each class has two or more entities.
    """
    if min(positive.sum(), (~positive).sum()) < 2:
        return None
    terms = np.zeros(len(scores))
    for rows, sign in ((~positive, -1), (positive, 1)):
        others, side = np.sort(scores[~rows]), scores[rows]
        below, through = np.searchsorted(others, side), np.searchsorted(others, side, "right")
        places = (below + through) / (2 * len(others))
        terms[rows] = sign * (places - places.mean()) / math.sqrt(len(side) * (len(side) - 1))
    return float(places.mean()), terms


def auc(
    positive: np.ndarray,
    scores: np.ndarray,
    inflation: float = 1,
    groups: np.ndarray | None = None,
    tests: int = 1,
) -> Estimate | None:
    """Return the area under the ROC curve with DeLong's interval, or None where `auc_terms` is."""
    if (measured := auc_terms(positive, scores)) is None:
        return None
    area, terms = measured
    estimate = around(area, critical(tests) * math.sqrt(inflation * summed_variance(terms, groups)))
    return within(estimate, 0, 1)


def fisher(value: float, freedom: float, tests: int = 1) -> Estimate:
    """Return Fisher's interval for a rank correlation, which is symmetric on the arctanh scale.

    Args:
        value: Spearman's correlation.
        freedom: The degrees of freedom, above zero: n - 3 for n independent pairs, and fewer where
            the pairs depend on each other. The variance on that scale is 1.06 / `freedom`.
        tests: The number of intervals to correct for.
    """
    half = critical(tests) * math.sqrt(1.06 / freedom)
    low, high = np.tanh(np.arctanh(np.clip(value, -0.999999, 0.999999)) + np.array([-half, half]))
    return {"value": value, "ci_low": float(low), "ci_high": float(high)}


def correlation_terms(first: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray]:
    """Return Spearman's correlation of two (entity,) arrays, and each entity's error term."""
    from scipy.stats import rankdata

    x, y = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    x, y = (ranks / max(ranks.std(), 1e-12) for ranks in (x, y))
    value = float((x * y).mean())
    return value, (x * y - value * (x**2 + y**2) / 2) / len(x)


def correlation(
    predicted: np.ndarray, truth: np.ndarray, tests: int = 1, groups: np.ndarray | None = None
) -> Estimate:
    """Return Spearman's correlation of held-out predictions with the truth, both (entity,).

    Its interval is Fisher's, widened for cross-validation and for dependence within `groups`.
    """
    value, terms = correlation_terms(predicted, truth)
    return fisher(value, (len(truth) - 3) / (design_effect(terms, groups) * SCORE_INFLATION), tests)


def difference(
    first: tuple[float, np.ndarray],
    second: tuple[float, np.ndarray],
    inflation: float = 1,
    groups: np.ndarray | None = None,
) -> Estimate:
    """Estimate `first` minus `second`, paired by entity.

    Both are results of `auc_terms`, or both of `correlation_terms`, for the same entities.
    """
    variance = inflation * summed_variance(first[1] - second[1], groups)
    return around(first[0] - second[0], critical() * math.sqrt(variance))


def jackknife(statistic: Callable[[np.ndarray], float], parts: int, tests: int = 1) -> Estimate:
    """Estimate a statistic, with an interval from leaving out each part of the data in turn.

    `statistic` takes the indexes of the parts to use, and the data has `parts` independent parts.
    """
    every = np.arange(parts)
    without = np.array([statistic(np.delete(every, part)) for part in every])
    error = math.sqrt((parts - 1) * without.var())
    return around(statistic(every), critical(tests, parts - 1) * error)


def weakest(estimates: Callable[[int], Sequence[Estimate]]) -> Estimate:
    """Estimate the least of several values.

    That all of them are above a bound follows if each one is, so the lower end needs no correction.
    That one of them is below a bound is a search among them, so the upper end does.

    Args:
        estimates: A function that takes a number of tests and returns all the estimates, corrected
            for that number.
    """
    plain = estimates(1)
    low = min(estimate["ci_low"] for estimate in plain)
    high = min(estimate["ci_high"] for estimate in estimates(len(plain)))
    return {**min(plain, key=centre), "ci_low": low, "ci_high": high}


def beyond_random(effects: np.ndarray, tests: int, groups: np.ndarray | None = None) -> Estimate:
    """Estimate how far one direction's mean effect exceeds that of random directions.

    `effects` has shape (direction, entity), with the real direction in row 0 and random ones after
    it. The interval covers both the entities and the spread of one more random direction, so a
    direction that is no more special than those rarely clears it.
    """
    random = effects[1:].mean(1)
    excess = effects[0] - effects[1:].mean(0)
    terms = (excess - excess.mean()) / math.sqrt(len(excess) * (len(excess) - 1))
    variance = summed_variance(terms, groups) + random.var(ddof=1) * (1 + 1 / len(random))
    return around(float(excess.mean()), critical(tests, len(random) - 1) * math.sqrt(variance))


def covers(estimate: Mapping[str, Any], value: float) -> bool:
    """Return whether the estimate's interval contains `value`."""
    return bool(estimate["ci_low"] <= value <= estimate["ci_high"])
