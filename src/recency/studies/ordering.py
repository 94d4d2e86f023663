"""Where cohorts lie along a probe's direction, and whether that is their training order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from recency.probes import intervals
from recency.seeds import stream

KINDS = ("logistic", "difference_of_means")
_DRAWS = 4000


def describe_order(
    scores: np.ndarray, cohorts: np.ndarray, expected: Sequence[str], fitted: Sequence[str]
) -> dict[str, Any]:
    """Held-out `scores` against the `expected` order. The probe was trained on `fitted`.

    `smallest_gap` is the least step from one cohort's mean to the next. Its interval lies above 0
    only if every step does, and below 0 only if some step does after Bonferroni's correction.
    """
    groups = [scores[cohorts == name] for name in expected]
    means = np.array([group.mean() for group in groups], dtype=float)
    variances = np.array([group.var(ddof=1) / len(group) for group in groups])
    variances *= np.where(np.isin(expected, fitted), intervals.SCORE_INFLATION, 1)
    gaps, errors = np.diff(means), np.sqrt(variances[1:] + variances[:-1])
    draws = means + np.sqrt(variances) * stream(0, "order").standard_normal((_DRAWS, len(means)))
    low, high = np.quantile(_rank_correlation(draws), [0.025, 0.975])
    return {
        "order": " < ".join(expected[index] for index in np.argsort(means)),
        "in_order": bool((gaps > 0).all()),
        "means": dict(zip(expected, means, strict=True)),
        "rank_correlation": {
            "value": _rank_correlation(means[None])[0],
            "ci_low": low,
            "ci_high": high,
        },
        "smallest_gap": {
            "value": gaps.min(),
            "ci_low": (gaps - intervals.critical() * errors).min(),
            "ci_high": (gaps + intervals.critical(len(gaps)) * errors).min(),
        },
    }


def brief(order: dict[str, Any]) -> dict[str, Any]:
    return {key: order[key] for key in ("order", "smallest_gap")}


def _rank_correlation(means: np.ndarray) -> np.ndarray:
    ranks = rankdata(means, axis=1) - (means.shape[1] + 1) / 2
    turns = np.arange(means.shape[1]) - (means.shape[1] - 1) / 2
    return ranks @ turns / np.sqrt(np.maximum((ranks**2).sum(1), 1e-12) * (turns @ turns))


def projections(scores: np.ndarray, cohorts: np.ndarray, **labels: str) -> pd.DataFrame:
    return pd.DataFrame({**labels, "cohort": cohorts, "score": scores})
