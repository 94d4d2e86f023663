"""Define which two cohorts a probe must tell apart, and the folds that it is scored on."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import deal, stream

FOLDS = 5
# A fit without folds j and k is an inner fit of both, so ten of them do the work of twenty.
INNER_PAIRS = list(combinations(range(FOLDS), 2))


@dataclass(frozen=True)
class Task:
    """Two cohorts for a probe to tell apart, with the folds of its cross-validation.

    Attributes:
        used: Whether each entity is in one of the two cohorts, (entity,). The others get scores,
            but are never trained on and do not count in an accuracy.
        late: Whether each entity is in the later cohort, (entity,).
        folds: Each entity's fold, counted from 0, (entity,).
        groups: Ids of entities that are not independent and so share a fold, (entity,), or None.
    """

    used: np.ndarray
    late: np.ndarray
    folds: np.ndarray
    groups: np.ndarray | None = None

    def masks(self, nested: bool = False) -> np.ndarray:
        """Return which entities each fit trains on, as a (fit, entity) mask.

        The five outer fits each leave out one fold. With `nested`, they are followed by ten inner
        fits, which each leave out one of the `INNER_PAIRS` of folds.
        """
        left_out = [(k,) for k in range(FOLDS)] + (list(INNER_PAIRS) if nested else [])
        return np.stack([self.used & ~np.isin(self.folds, folds) for folds in left_out])

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """From (fit, entity) scores, pick each entity's under the outer fit that left it out."""
        return scores[self.folds, np.arange(len(self.folds))]

    def inner_accuracy(self, scores: np.ndarray) -> np.ndarray:
        """Return for each fold an accuracy that is cross-validated within the other four, (fold,).

        `scores` is (fit, entity), from the fits of `masks(nested=True)`. A fold plays no part in
        its own entry, which can therefore choose a cell for it.
        """
        total = np.zeros(FOLDS)
        for inner_scores, pair in zip(scores[FOLDS:], INNER_PAIRS, strict=True):
            for outer, tested in (pair, pair[::-1]):
                total[outer] += self.accuracy(inner_scores, self.folds == tested)
        return total / (FOLDS - 1)

    def right(self, scores: np.ndarray) -> np.ndarray:
        """Return whether each of the (entity,) scores is on its cohort's side of zero."""
        return (scores > 0) == self.late

    def accuracy(self, scores: np.ndarray, rows: np.ndarray | None = None) -> float:
        """Return the mean of the two cohorts' accuracies, within the mask `rows` if given."""
        rows = self.used if rows is None else self.used & rows
        late, early = scores[rows & self.late], scores[rows & ~self.late]
        return float((late > 0).mean() + (early <= 0).mean()) / 2


def make_folds(
    cohorts: np.ndarray, seed: int, groups: np.ndarray | None = None, count: int = FOLDS
) -> np.ndarray:
    """Deal each cohort's entities evenly into `count` folds, keeping each of `groups` whole.

    `cohorts` and `groups` are (entity,), and so is the result, which counts folds from 0.
    """
    return deal(cohorts, count, stream(seed, "folds"), groups)


def make_task(
    cohorts: np.ndarray, early: str, late: str, seed: int, groups: np.ndarray | None = None
) -> Task:
    """Make the task of telling two cohorts apart, and refuse cohorts too small for five folds.

    Args:
        cohorts: Each entity's cohort, (entity,).
        early: The cohort that should get negative scores.
        late: The cohort that should get positive scores.
        seed: The seed of the folds.
        groups: Ids of the entities that must share a fold, (entity,).
    """
    if early == late:
        raise RecencyError(f"Both cohorts are {early}. Name two different ones.")
    folds = make_folds(cohorts, seed, groups)
    for name in (early, late):
        if not (cohorts == name).any():
            known = ", ".join(map(str, np.unique(cohorts)[:10]))
            raise RecencyError(f"There is no cohort {name}. Choose from {known}.")
        if len(set(folds[cohorts == name])) < FOLDS:
            units = "entities" if groups is None else "groups of entities"
            raise RecencyError(f"Cohort {name} needs at least {FOLDS} {units}. Add some.")
    return Task(np.isin(cohorts, [early, late]), cohorts == late, folds, groups)


def shuffled(task: Task, seed: int) -> Task:
    """Return a control task whose two labels are dealt at random, to whole groups if it has any."""
    units = (np.arange(len(task.used)) if task.groups is None else task.groups)[task.used]
    _, first, back = np.unique(units, return_index=True, return_inverse=True)
    sides = np.where(task.used, np.where(task.late, "late", "early"), "neither")
    sides[task.used] = stream(seed, "shuffled labels").permutation(sides[task.used][first])[back]
    return make_task(sides, "early", "late", seed, task.groups)
