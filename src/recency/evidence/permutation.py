"""Does a reader whose sign was fixed in advance follow time? A permutation test with covariates.

It is exact where the times were dealt at random. Elsewhere it is only as good as its covariates.
"""

from collections.abc import Mapping, Sequence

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
    """(item, column) regressors for (item,) covariates, with a constant.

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
            own = (filled - filled.mean()) / spread
            columns.append(np.column_stack([own, ranks, ranks**2, ranks**3, missing]))
    return np.hstack(columns)


def association(
    readers: np.ndarray,
    times: np.ndarray,
    regressors: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
) -> list[intervals.Estimate]:
    """Each reader's partial rank correlation with time, with its interval and two-sided `p_value`.

    `readers` is (item, reader), `times` is (item,) and `regressors` comes from `design`. Items of
    one of `groups` got their time together, and count as one.
    """
    if groups is not None:
        readers, times, regressors = (
            pd.DataFrame(part).groupby(groups).mean().to_numpy()
            for part in (readers, times, regressors)
        )
    basis, turns = _basis(regressors), _centred_ranks(times.ravel())
    ours, theirs = _ranked_residuals(readers, basis), _residuals(turns[:, None], basis)
    observed, rng = _studentised(ours, theirs)[:, 0], stream(seed, "permutations")
    as_far, step = np.zeros(len(observed)), max(1, _AT_ONCE // len(turns))
    for start in range(0, DRAWS, step):
        dealt = rng.permuted(np.tile(turns, (min(step, DRAWS - start), 1)), axis=1).T
        drawn = _studentised(ours, _residuals(dealt, basis))
        as_far += (np.abs(drawn) >= np.abs(observed)[:, None] - 1e-9).sum(1)
    freedom = len(turns) - basis.shape[1]
    return [
        {**_correlation(own, theirs[:, 0], freedom), "p_value": (1 + count) / (1 + DRAWS)}
        for own, count in zip(ours.T, as_far, strict=True)
    ]


def beyond(scores: np.ndarray, times: np.ndarray, regressors: np.ndarray) -> intervals.Estimate:
    """The partial rank correlation with time of a fitted reader's held-out (item,) `scores`."""
    basis = _basis(regressors)
    ours = _ranked_residuals(scores[:, None], basis)[:, 0]
    theirs = _residuals(_centred_ranks(times)[:, None], basis)[:, 0]
    return _correlation(ours, theirs, (len(times) - basis.shape[1]) / intervals.SCORE_INFLATION)


def order_verdict(estimates: Sequence[intervals.Estimate]) -> str:
    """All of `estimates` must reject the null on one side, so their number needs no correction."""
    sides = {np.sign(part["value"]) * (part["p_value"] <= LEVEL) for part in estimates}
    return SUPPORTED if sides == {1} else REVERSED if sides == {-1} else NO_EVIDENCE


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    return rankdata(values, axis=0) - (len(values) + 1) / 2


def _basis(regressors: np.ndarray) -> np.ndarray:
    axes, sizes, _ = np.linalg.svd(regressors, full_matrices=False)
    return axes[:, sizes > 1e-9 * sizes[0]]


def _residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Of each column. One that `basis` explains becomes zero, so that rounding is never ranked."""
    left = values - basis @ (basis.T @ values)
    return left * (np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(values, axis=0))


def _ranked_residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return _residuals(_centred_ranks(_residuals(values.astype(float), basis).round(9)), basis)


def _studentised(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """(reader, draw). Its null stays right when a reader's spread changes with time."""
    return ours.T @ theirs / np.sqrt(np.maximum((ours**2).T @ theirs**2, 1e-300))


def _correlation(ours: np.ndarray, theirs: np.ndarray, freedom: float) -> intervals.Estimate:
    value = float(ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-300))
    return intervals.fisher(value, max(freedom - 2, 1e-3))
