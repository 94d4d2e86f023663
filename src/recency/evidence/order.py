"""Find where cohorts lie along a probe's direction, and whether that is their training order."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np

from recency.evidence import intervals
from recency.evidence.verdicts import Claim
from recency.plumbing.seeds import stream

_DRAWS = 4000
_EXACT = 7  # cohorts; more have their orders sampled


def describe_order(
    scores: np.ndarray,
    cohorts: np.ndarray,
    expected: Sequence[str],
    fitted: Sequence[str],
    groups: np.ndarray | None = None,
    tests: int = 1,
) -> dict[str, Any]:
    """Compare the order of the cohorts' mean scores with the order that is expected.

    Args:
        scores: Each entity's held-out score, (entity,).
        cohorts: Each entity's cohort, (entity,).
        expected: The cohorts to compare, from the lowest expected mean to the highest.
        fitted: The cohorts that the probe was trained on, whose means vary more for that reason.
        groups: Ids of the entities that may depend on each other, (entity,).
        tests: The number of such orders that are searched for a step downwards. It multiplies the
            correction that `intervals.weakest` makes.

    Returns:
        A dict with the observed `order` as text, the flag `in_order`, each cohort's mean in
        `means`, and two estimates: the means' `rank_correlation` with the expected order, and
        `smallest_gap`, the least step from one cohort's mean to the next one's.
    """
    means, variances = _cohort_means(scores, cohorts, expected, groups)
    variances *= np.where(np.isin(expected, fitted), intervals.SCORE_INFLATION, 1)
    gaps, errors = np.diff(means), np.sqrt(variances[1:] + variances[:-1])
    draws = means + np.sqrt(variances) * stream(0, "order").standard_normal((_DRAWS, len(means)))
    low, high = np.quantile(_rank_correlation(draws), [0.025, 0.975])

    def steps(count: int) -> list[intervals.Estimate]:
        quantile = intervals.critical(count * tests if count > 1 else 1)
        return [intervals.around(*pair) for pair in zip(gaps, quantile * errors, strict=True)]

    return {
        "order": " < ".join(expected[index] for index in np.argsort(means)),
        "in_order": bool((gaps > 0).all()),
        "means": dict(zip(expected, means, strict=True)),
        "rank_correlation": {
            "value": _rank_correlation(means[None])[0],
            "ci_low": low,
            "ci_high": high,
        },
        "smallest_gap": intervals.weakest(steps),
    }


def unseen_order(
    scores: np.ndarray, cohorts: np.ndarray, unseen: Sequence[str], groups: np.ndarray | None = None
) -> intervals.Estimate:
    """Estimate the rank correlation with time of cohorts that the probe was not trained on.

    The cohorts that a probe was fitted on lie at its ends by construction, and so prove nothing.
    `unseen` lists the others, oldest first, and the other arguments are as in `describe_order`.

    Returns:
        An estimate with a `p_value`, which is the share of all orders of those cohorts that agree
        with time at least as well. For more than seven cohorts, the orders are sampled.
    """
    described = describe_order(scores, cohorts, unseen, (), groups)
    means = np.array(list(described["means"].values()))
    if len(means) <= _EXACT:
        orders = np.array(list(permutations(means)))
    else:
        drawn = stream(0, "orders").permuted(np.tile(means, (_DRAWS, 1)), axis=1)
        orders = np.vstack([means, drawn])
    as_good = _rank_correlation(orders) >= described["rank_correlation"]["value"] - 1e-9
    return {**described["rank_correlation"], "p_value": as_good.mean()}


def gap_claim(text: str, path: str, paper: str = "in order", **more: Any) -> Claim:
    """Make the claim that each cohort's mean is above the last, from a `smallest_gap` at `path`."""
    text = f"{text} (smallest step between means)"
    return Claim(text, path, null=0, margin=0, paper=paper, **more)


def _cohort_means(
    scores: np.ndarray, cohorts: np.ndarray, names: Sequence[str], groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean score of each cohort in `names`, and the variance of each mean."""
    means, variances = [], []
    for name in names:
        rows = cohorts == name
        values = scores[rows].astype(float)
        terms = (values - values.mean()) / np.sqrt(len(values) * (len(values) - 1))
        means.append(values.mean())
        variances.append(intervals.summed_variance(terms, None if groups is None else groups[rows]))
    return np.array(means), np.array(variances)


def _rank_correlation(means: np.ndarray) -> np.ndarray:
    """Return the rank correlation of each row of (draw, cohort) `means` with the columns' order."""
    from scipy.stats import rankdata

    ranks = rankdata(means, axis=1) - (means.shape[1] + 1) / 2
    turns = np.arange(means.shape[1]) - (means.shape[1] - 1) / 2
    return ranks @ turns / np.sqrt(np.maximum((ranks**2).sum(1), 1e-12) * (turns @ turns))
