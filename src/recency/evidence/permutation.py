"""Does a reader whose sign was fixed in advance follow time? A permutation test with covariates.

It is exact where the times were dealt at random. Elsewhere it is only as good as its covariates.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import chi2, rankdata

from recency.evidence import intervals
from recency.evidence.verdicts import LEVEL
from recency.plumbing.seeds import stream

SUPPORTED, REVERSED, NO_EVIDENCE = "supported", "reversed", "no evidence"
DRAWS = 1999
_FEW_VALUES = 12
_WAVES = 6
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
    readers: np.ndarray,
    times: np.ndarray,
    regressors: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
    strata: np.ndarray | None = None,
) -> list[intervals.Estimate]:
    """Test whether each reader rises or falls with time, beyond the covariates.

    Args:
        readers: The readers' values, (item, reader).
        times: The items' times, (item,).
        regressors: The covariates, from `design`.
        seed: The seed of the permutations.
        groups: Ids, (item,), that are equal for items that got their time together. Each group
            counts as one item.
        strata: Numbers, (item,), that are equal for the items among which times are permuted. They
            should be among the covariates too.

    Returns:
        Each reader's partial rank correlation with time, with its interval and two-sided `p_value`.
    """
    readers, times, regressors, strata = _by_group(groups, strata, readers, times, regressors)
    basis, turns = _basis(regressors), _centred_ranks(times.ravel())
    ours, theirs = _ranked_residuals(readers, basis), _residuals(turns[:, None], basis)
    observed, as_far = _studentised(ours, theirs)[:, 0], np.zeros(ours.shape[1])
    for dealt in permutations(strata, seed):
        drawn = _studentised(ours, _residuals(turns[dealt].T, basis))
        as_far += (np.abs(drawn) >= np.abs(observed)[:, None] - 1e-9).sum(1)
    freedom = len(turns) - basis.shape[1]
    return [
        {**_correlation(reader, theirs[:, 0], freedom), "p_value": (1 + count) / (1 + DRAWS)}
        for reader, count in zip(ours.T, as_far, strict=True)
    ]


def beyond(
    scores: np.ndarray, times: np.ndarray, regressors: np.ndarray, groups: np.ndarray | None = None
) -> intervals.Estimate:
    """Return the partial rank correlation with time of a probe's held-out (item,) `scores`."""
    scores, times, regressors, _ = _by_group(groups, None, scores[:, None], times, regressors)
    basis = _basis(regressors)
    ours = _ranked_residuals(scores, basis)[:, 0]
    theirs = _residuals(_centred_ranks(times.ravel())[:, None], basis)[:, 0]
    return _correlation(ours, theirs, (len(times) - basis.shape[1]) / intervals.SCORE_INFLATION)


def unit_residuals(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return what a linear fit leaves of each column of (item, column) `values`, at length 1."""
    left = _residuals(values.astype(float), _basis(regressors))
    return left / np.maximum(np.linalg.norm(left, axis=0), 1e-300)


def unexplained(values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return the centred ranks of what `regressors` from `design` leave of (item,) `values`."""
    return _ranked_residuals(values[:, None], _basis(regressors))[:, 0]


def any_shape(
    readers: np.ndarray,
    times: np.ndarray,
    shapes: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
    strata: np.ndarray | None = None,
) -> tuple[float, np.ndarray]:
    """Test whether readers depend on time in any way, by permuting the items.

    The statistic is the most surprising of a straight trend, the first six cosines of time's rank
    taken together, and each of `shapes`. Every permutation makes the same choice, so it costs the
    test none of its exactness.

    Args:
        readers: Values from `unexplained`, (item, reader).
        times: The items' times, (item,).
        shapes: Further patterns that the readers may follow, with either sign, (item, shape).
        seed: The seed of the permutations.
        groups: Ids, (item,), that are equal for items that got their time together.
        strata: Numbers, (item,), that are equal for the items that are permuted among each other.

    Returns:
        The p-value of the hypothesis that no reader depends on time, and each one's, (reader,).
    """
    readers, times, shapes, strata = _by_group(groups, strata, readers, times, shapes)
    places = progress_within(times.ravel(), strata)
    waves = np.cos(np.pi * np.outer(places, np.arange(1, _WAVES + 1)))
    singles, waves = _unit(np.column_stack([places, shapes])), _basis(_unit(waves))
    patterns, readers = np.hstack([singles, waves]), _unit(readers) * np.sqrt(len(places) - 1)

    def chances(orders: np.ndarray) -> np.ndarray:
        squares = np.stack([part[orders] @ patterns for part in readers.T], axis=1) ** 2
        best, rest = (
            squares[..., : singles.shape[1]].max(2),
            squares[..., singles.shape[1] :].sum(2),
        )
        return np.minimum(chi2.sf(best, 1), chi2.sf(rest, max(waves.shape[1], 1)))

    every = np.arange(len(places))
    observed = chances(every[None])[0] * (1 + 1e-9)
    drawn = np.vstack([chances(orders) for orders in permutations(strata, seed)])
    either, each = (drawn.min(1) <= observed.min()).sum(), (drawn <= observed).sum(0)
    return (1 + either) / (1 + DRAWS), (1 + each) / (1 + DRAWS)


def order_verdict(estimates: Sequence[intervals.Estimate]) -> str:
    """Name the side on which all of `estimates` reject the null, which needs no correction."""
    sides = {np.sign(part["value"]) if part["p_value"] <= LEVEL else 0 for part in estimates}
    return SUPPORTED if sides == {1} else REVERSED if sides == {-1} else NO_EVIDENCE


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


def _by_group(
    groups: np.ndarray | None, strata: np.ndarray | None, *arrays: np.ndarray
) -> list[np.ndarray]:
    """Return each group's mean of each of `arrays`, followed by its stratum."""
    strata = np.zeros(len(arrays[0])) if strata is None else strata
    if groups is None:
        return [*arrays, strata]
    means = [pd.DataFrame(part).groupby(groups).mean().to_numpy() for part in arrays]
    return [*means, pd.Series(strata).groupby(groups).first().to_numpy()]


def _unit(columns: np.ndarray) -> np.ndarray:
    """Centre each column and scale it to length 1. A constant one becomes zero."""
    centred = _residuals(columns, np.full((len(columns), 1), len(columns) ** -0.5))
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)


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
