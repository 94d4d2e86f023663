"""What a probe is asked, and the folds that it is scored on."""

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

    def right(self, scores: np.ndarray) -> np.ndarray:
        """Whether each of the (entity,) scores is on its cohort's side."""
        return (scores > 0) == self.late

    def accuracy(self, scores: np.ndarray, rows: np.ndarray | None = None) -> float:
        """Balanced: the mean of the two cohorts' accuracies."""
        rows = self.used if rows is None else self.used & rows
        late, early = scores[rows & self.late], scores[rows & ~self.late]
        return float((late > 0).mean() + (early <= 0).mean()) / 2


def make_folds(
    cohorts: np.ndarray, seed: int, groups: np.ndarray | None = None, count: int = FOLDS
) -> np.ndarray:
    """Each entity's fold, (entity,). Each cohort is dealt evenly, and `groups` stay whole."""
    return deal(cohorts, count, stream(seed, "folds"), groups)


def make_task(
    cohorts: np.ndarray, early: str, late: str, seed: int, groups: np.ndarray | None = None
) -> Task:
    """The task of telling `early` from `late` among (entity,) `cohorts`; `groups` stay whole."""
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
    """The same task with its two labels dealt at random, to whole groups if it has them."""
    units = (np.arange(len(task.used)) if task.groups is None else task.groups)[task.used]
    _, first, back = np.unique(units, return_index=True, return_inverse=True)
    sides = np.where(task.used, np.where(task.late, "late", "early"), "neither")
    sides[task.used] = stream(seed, "shuffled labels").permutation(sides[task.used][first])[back]
    return make_task(sides, "early", "late", seed, task.groups)
