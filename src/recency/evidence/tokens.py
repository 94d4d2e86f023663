"""Compute what memory of single tokens could tell of two cohorts, and where it would mislead."""

from dataclasses import replace

import numpy as np

from recency.evidence.folds import Task

_FEWEST_MISLED = 20  # in each cohort


def _leanings(tokens: np.ndarray, task: Task) -> np.ndarray:
    """Return how far each token leans to its holder's own cohort, (used entity, slot).

    It is 1 for a token that only that cohort has in that slot, and below 0 for one that the other
    cohort has more often.
    """
    sign = np.where(task.late[task.used], 1.0, -1.0)
    kinds = (np.unique(slot, return_inverse=True)[1] for slot in tokens[task.used].T)
    means = [(np.bincount(kind, sign) / np.bincount(kind))[kind] for kind in kinds]
    return np.column_stack(means) * sign[:, None]


def token_ceiling(tokens: np.ndarray, task: Task) -> float:
    """Return the balanced accuracy of a reader that knows in which cohorts each token occurred.

    A token in a slot is worth the mean of +1 for every late alias and -1 for every early alias that
    holds it there. An alias scores the sum over its tokens, and a score of zero counts as half
    right.

    Args:
        tokens: The token ids of each alias, (entity, slot).
        task: The two cohorts to tell apart.
    """
    right, late = (np.sign(_leanings(tokens, task).sum(1).round(9)) + 1) / 2, task.late[task.used]
    return float(right[late].mean() + right[~late].mean()) / 2


def misled_task(tokens: np.ndarray, task: Task) -> Task | None:
    """Return `task` on the entities whose tokens point to the wrong cohort, or None if too few do.

    They are those that the reader of `token_ceiling` gets wrong, less any with a token that only
    its own cohort has. Such a token gives an entity away to a reader of last exposures.
    """
    leanings, misled = _leanings(tokens, task), np.zeros_like(task.used)
    misled[task.used] = (leanings.sum(1).round(9) < 0) & (leanings < 1).all(1)
    enough = min((misled & side).sum() for side in (task.late, ~task.late)) >= _FEWEST_MISLED
    return replace(task, used=misled) if enough else None
