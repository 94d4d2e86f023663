"""What a probe is asked, and the folds that it is scored on."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from recency.errors import RecencyError
from recency.seeds import stream

FOLDS = 5
# A fit without folds j and k is an inner fit of both, so ten of them do the work of twenty.
INNER_PAIRS = list(combinations(range(FOLDS), 2))


@dataclass(frozen=True)
class Task:
    """Tell two cohorts apart. Entities of other cohorts are scored but never trained on."""

    used: np.ndarray
    late: np.ndarray
    folds: np.ndarray
    groups: np.ndarray | None = None  # rows of one group share a fold and are not independent

    def masks(self, nested: bool = False) -> np.ndarray:
        """The training rows of the five outer fits, then of the inner ones."""
        left_out = [(k,) for k in range(FOLDS)] + (list(INNER_PAIRS) if nested else [])
        return np.stack([self.used & ~np.isin(self.folds, folds) for folds in left_out])

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """From (fit, entity), each entity's score under the outer fit that did not see its fold."""
        return scores[self.folds, np.arange(len(self.folds))]

    def inner_accuracy(self, scores: np.ndarray) -> np.ndarray:
        """From the nested (fit, entity) scores: for each fold, the accuracy on all the others."""
        total = np.zeros(FOLDS)
        for own, pair in zip(scores[FOLDS:], INNER_PAIRS, strict=True):
            for outer, tested in (pair, pair[::-1]):
                total[outer] += self.accuracy(own, self.folds == tested)
        return total / (FOLDS - 1)

    def accuracy(self, scores: np.ndarray, rows: np.ndarray | None = None) -> float:
        """Balanced: the mean of the two cohorts' accuracies."""
        rows = self.used if rows is None else self.used & rows
        late, early = scores[rows & self.late], scores[rows & ~self.late]
        return float((late > 0).mean() + (early <= 0).mean()) / 2


def make_folds(cohorts: np.ndarray, seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Each cohort is dealt evenly over the folds."""
    units = np.arange(len(cohorts)) if groups is None else groups
    _, first, back = np.unique(units, return_index=True, return_inverse=True)
    shuffled = stream(seed, "folds").permutation(len(first))
    dealt = shuffled[np.argsort(cohorts[first][shuffled], kind="stable")]
    return (np.argsort(dealt) % FOLDS)[back]


def make_task(
    cohorts: np.ndarray, early: str, late: str, seed: int, groups: np.ndarray | None = None
) -> Task:
    folds = make_folds(cohorts, seed, groups)
    for name in (early, late):
        if len(set(folds[cohorts == name])) < FOLDS:
            raise RecencyError(f"Cohort {name} needs at least {FOLDS} entities. Add some.")
    return Task(np.isin(cohorts, [early, late]), cohorts == late, folds, groups)


def shuffled(cohorts: np.ndarray, seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    units = np.arange(len(cohorts)) if groups is None else groups
    _, first, back = np.unique(units, return_index=True, return_inverse=True)
    return stream(seed, "shuffled labels").permutation(cohorts[first])[back]
