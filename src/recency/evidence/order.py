"""Find where cohorts lie along a probe's direction, and whether that is their training order."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from recency.evidence import intervals
from recency.evidence.verdicts import FOUND, Claim, judge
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
        `means`, and the means' `rank_correlation` with the expected order. `smallest_gap` is the
        least step from one cohort's mean to the next one's, in the units of `scores`. Two more
        estimates split that, in standard deviations within a cohort. `last_gap` is the lead of the
        last cohort over the nearest of the others. `older_gap` is the least step among those
        others, or None if there is just one.
    """
    means, variances = _cohort_means(scores, cohorts, expected, groups)
    variances *= np.where(np.isin(expected, fitted), intervals.SCORE_INFLATION, 1)
    draws = means + np.sqrt(variances) * stream(0, "order").standard_normal((_DRAWS, len(means)))
    low, high = np.quantile(_rank_correlation(draws), [0.025, 0.975])
    spread = max(np.sqrt(np.mean([scores[cohorts == name].var() for name in expected])), 1e-12)

    def least(pairs: Sequence[tuple[int, int]], unit: float) -> intervals.Estimate | None:
        def steps(count: int) -> list[intervals.Estimate]:
            reach = intervals.critical(count * tests if count > 1 else 1) / unit
            return [
                intervals.around(
                    (means[later] - means[earlier]) / unit,
                    reach * np.sqrt(variances[later] + variances[earlier]),
                )
                for earlier, later in pairs
            ]

        return intervals.weakest(steps) if pairs else None

    neighbours, last = list(pairwise(range(len(means)))), len(means) - 1
    return {
        "order": " < ".join(expected[index] for index in np.argsort(means)),
        "in_order": bool((np.diff(means) > 0).all()),
        "means": dict(zip(expected, means, strict=True)),
        "rank_correlation": {
            "value": _rank_correlation(means[None])[0],
            "ci_low": low,
            "ci_high": high,
        },
        "smallest_gap": least(neighbours, 1),
        "last_gap": least([(earlier, last) for earlier in range(last)], spread),
        "older_gap": least(neighbours[:-1], spread),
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
    """Make the claim that a gap between cohorts' means, at `path`, is above zero."""
    return Claim(text, path, null=0, margin=0, paper=paper, **more)


def order_claims(
    setting: str, path: str, last: str, older: str, paper: str = "in order", **more: Any
) -> tuple[Claim, Claim]:
    """Split the claim that cohorts are in order into its weak part and its strong one.

    That the cohort seen last comes last could be mere familiarity. That the older ones are in order
    too could not.

    Args:
        setting: The words that both claims begin with, which say what is measured and when.
        path: The dotted key of a result of `describe_order`, or "" if its keys are at the top.
        last: The weak claim, as the rest of that sentence.
        older: The strong claim.
        paper: What the paper reports.
        **more: Further fields of both claims.
    """
    first, second = (
        gap_claim(f"{setting}{text} (gap in SDs)", f"{path}.{key}".lstrip("."), paper, **more)
        for text, key in ((last, "last_gap"), (older, "older_gap"))
    )
    return first, second


def order_found(order: Mapping[str, Any], last: str, older: str) -> str:
    """Say in a clause which parts of a result of `describe_order` hold.

    `last` names the cohort that was seen last, and `older` says what the others' order should be.
    """
    weak, strong = (
        judge(order[key], null=0, margin=0) == FOUND for key in ("last_gap", "older_gap")
    )
    latest = f"{last} looks the latest"
    if weak and strong:
        return f"{latest} and {older} too, which is more than familiarity"
    if weak:
        return f"{latest}, which could be familiarity alone: it is not clear that {older}"
    if strong:
        return f"{older}, but it is not clear that {latest}"
    return f"it is not clear either that {latest} or that {older}"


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
