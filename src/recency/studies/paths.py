"""Measure the path that cohorts' centroids take through training, with the noise taken out.

Noise bends centroids and shortens cosines. So entities are dealt into slices, and every product of
two centroids takes them from different slices, where their noise is independent.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.folds import make_folds
from recency.evidence.verdicts import FOUND, judge

NO_AXIS = "the centroids have no clear direction"
_SLICES = 20


class Path(NamedTuple):
    """The centroids of one cache, in its order of training.

    Attributes:
        centroids: Each slice's centred cohort means, (slice, turn, hidden).
        axis: Their trend with time, (slice, hidden), or None if noise could have made it.
    """

    centroids: np.ndarray
    axis: np.ndarray | None


def path(column: np.ndarray, cache: Cache, seed: int, turns: Mapping[str, int]) -> Path:
    """Return the path in an (entity, hidden) `column`, given each cohort's turn in training."""
    cohorts = cache.cohorts
    units = len(cohorts if cache.blocks is None else set(cache.blocks))
    count = min(_SLICES, units // len(set(cohorts)))
    slices = make_folds(cohorts, seed, cache.blocks, count)
    rows = [[(slices == s) & (cohorts == name) for name in turns] for s in range(count)]
    means = np.array([[column[members].mean(0, np.float64) for members in part] for part in rows])
    means -= means.mean(1, keepdims=True)
    axis = np.einsum("t,sth->sh", list(turns.values()), means)
    return Path(means, axis if _has_length(axis) else None)


def straightness(path: Path) -> intervals.Estimate | None:
    """Estimate the share of the centroids' variance along their best line, if they have an axis."""
    if path.axis is None:
        return None
    gram = _across(path.centroids, path.centroids)

    def share(some: np.ndarray) -> float:
        return float(np.linalg.eigvalsh(gram(some))[-1] / np.trace(gram(some)))

    return intervals.within(intervals.jackknife(share, len(path.centroids)), 0, 1)


def cosine(a: np.ndarray, b: np.ndarray, tests: int) -> intervals.Estimate:
    """Estimate the cosine between two axes, each given for every slice as (slice, hidden)."""
    ab, aa, bb = (_across(u[:, None], v[:, None]) for u, v in ((a, b), (a, a), (b, b)))

    def between(some: np.ndarray) -> float:
        return (ab(some) / np.sqrt(np.abs(aa(some) * bb(some)))).item()

    return intervals.within(intervals.jackknife(between, len(a), tests), -1, 1)


def _across(a: np.ndarray, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function of some slices that averages `a[s] @ b[t].T` over those with s != t."""
    products = np.einsum("sih,tjh->stij", a, b) * (1 - np.eye(len(a)))[..., None, None]
    return lambda some: products[np.ix_(some, some)].sum((0, 1)) / (len(some) * (len(some) - 1))


def _has_length(axis: np.ndarray) -> bool:
    """Return whether a (slice, hidden) axis is clearly longer than noise alone would make it."""
    square = _across(axis[:, None], axis[:, None])
    return judge(intervals.jackknife(lambda some: square(some).item(), len(axis)), null=0) == FOUND
