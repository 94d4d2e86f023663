"""Does a reader whose sign was fixed in advance follow time? A permutation test with covariates.

It is exact where the times were dealt at random. Elsewhere it is only as good as its covariates.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from recency.evidence import intervals
from recency.evidence.verdicts import LEVEL
from recency.plumbing.seeds import stream

SUPPORTED, REVERSED, NO_EVIDENCE = "supported", "reversed", "no evidence"
DRAWS = 1999
_FEW_VALUES = 12
_AT_ONCE = 2**22  # values in one block of permutations


def design(covariates: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Turn (item,) covariates into (item, column) regressors for `count` items, with a constant.

    Text, and numbers with few values, get a column for each value. Other numbers get themselves and
    a cubic in their ranks, and a column for the missing ones.
    """
    columns = [np.ones((count, 1))]
    for values in covariates.values():
        if values.dtype.kind not in "fiu" or len(np.unique(values)) <= min(_FEW_VALUES, count / 10):
            columns.append(pd.get_dummies(pd.factorize(values)[0]).to_numpy(float))
        else:
            missing = np.isnan(values)
            filled = np.where(missing, np.nanmedian(values), values)
            ranks, spread = _centred_ranks(filled) / count, max(filled.std(), 1e-300)
            scaled = (filled - filled.mean()) / spread
            columns.append(np.column_stack([scaled, ranks, ranks**2, ranks**3, missing]))
    return np.hstack(columns)


def association(
    reader: np.ndarray,
    times: np.ndarray,
    regressors: np.ndarray,
    seed: int,
    strata: np.ndarray | None = None,
) -> intervals.Estimate:
    """Test whether a reader rises or falls with time, beyond the covariates.

    Args:
        reader: Its values, (item,).
        times: The items' times, (item,).
        regressors: The covariates, from `design`.
        seed: The seed of the permutations.
        strata: Numbers, (item,), that are equal for the items among which times are permuted. They
            should be among the covariates too.

    Returns:
        Its partial rank correlation with time, with an interval and a two-sided `p_value`.
    """
    basis, turns = _basis(regressors), _centred_ranks(times)
    ours, theirs = _ranked_residuals(reader[:, None], basis), _residuals(turns[:, None], basis)
    observed, as_far = abs(_studentised(ours, theirs).item()), 0
    for dealt in permutations(np.zeros(len(times)) if strata is None else strata, seed):
        drawn = _studentised(ours, _residuals(turns[dealt].T, basis))
        as_far += int((np.abs(drawn) >= observed - 1e-9).sum())
    found = _correlation(ours[:, 0], theirs[:, 0], len(turns) - basis.shape[1])
    return {**found, "p_value": (1 + as_far) / (1 + DRAWS)}


def partial_correlation(
    scores: np.ndarray,
    times: np.ndarray,
    regressors: np.ndarray,
    groups: np.ndarray | None = None,
    inflation: float = 1,
) -> intervals.Estimate:
    """Return the partial rank correlation of (item,) `scores` with time, and make no test.

    Items with one id among `groups` got their time together, and count as one. `inflation` is as
    in `intervals`.
    """
    parts = [scores[:, None], times[:, None], regressors]
    if groups is not None:
        parts = [pd.DataFrame(part).groupby(groups).mean().to_numpy() for part in parts]
    basis = _basis(parts[2])
    ours, theirs = _ranked_residuals(parts[0], basis), _residuals(_centred_ranks(parts[1]), basis)
    return _correlation(ours[:, 0], theirs[:, 0], (len(ours) - basis.shape[1]) / inflation)


def unit_residuals(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return what a linear fit leaves of each column of (item, column) `values`, at length 1."""
    left = _residuals(values.astype(float), _basis(regressors))
    return left / np.maximum(np.linalg.norm(left, axis=0), 1e-300)


def order_verdict(estimate: intervals.Estimate) -> str:
    """Name the side on which an estimate of `association` rejects the null, if it does."""
    if estimate["p_value"] > LEVEL:
        return NO_EVIDENCE
    return SUPPORTED if estimate["value"] > 0 else REVERSED


def progress_within(times: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each item's rank in time within its stratum, as a share from 0 to 1, (item,)."""
    grouped = pd.Series(times).groupby(strata)
    return ((grouped.rank() - 0.5) / grouped.transform("size")).to_numpy()


def permutations(strata: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield `DRAWS` orders of the items that keep each in its stratum, in blocks (draw, item)."""
    rng, step = stream(seed, "permutations"), max(1, _AT_ONCE // len(strata))
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    for start in range(0, DRAWS, step):
        orders = np.empty((min(step, DRAWS - start), len(strata)), int)
        for places in members:
            orders[:, places] = rng.permuted(np.tile(places, (len(orders), 1)), axis=1)
        yield orders


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    return rankdata(values, axis=0) - (len(values) + 1) / 2


def _basis(regressors: np.ndarray) -> np.ndarray:
    axes, sizes, _ = np.linalg.svd(regressors, full_matrices=False)
    return axes[:, sizes > 1e-9 * sizes[0]]


def _residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take `basis` out of each column. One that it explains becomes exactly zero, not noise."""
    left = values - basis @ (basis.T @ values)
    return left * (np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(values, axis=0))


def _ranked_residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return _residuals(_centred_ranks(_residuals(values.astype(float), basis).round(9)), basis)


def _studentised(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return (reader, draw) statistics whose null holds even if a reader's spread changes."""
    return ours.T @ theirs / np.sqrt(np.maximum((ours**2).T @ theirs**2, 1e-300))


def _correlation(ours: np.ndarray, theirs: np.ndarray, freedom: float) -> intervals.Estimate:
    value = float(ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-300))
    return intervals.fisher(value, max(freedom - 2, 1e-3))
