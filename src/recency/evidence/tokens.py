"""Compute how well perfect memory of single tokens would tell two cohorts apart."""

import numpy as np

from recency.evidence.folds import Task


def token_ceiling(tokens: np.ndarray, task: Task) -> float:
    """Return the balanced accuracy of a reader that knows in which cohorts each token occurred.

    A token in a slot is worth the mean of +1 for every late alias and -1 for every early alias that
    holds it there. An alias scores the sum over its tokens, and a score of zero counts as half
    right.

    Args:
        tokens: The token ids of each alias, (entity, slot).
        task: The two cohorts to tell apart.
    """
    sign = np.where(task.late[task.used], 1.0, -1.0)
    scores = np.zeros(len(sign))
    for slot in tokens[task.used].T:
        kind = np.unique(slot, return_inverse=True)[1]
        scores += (np.bincount(kind, sign) / np.bincount(kind))[kind]
    right = (np.sign(scores.round(9)) * sign + 1) / 2
    return float(right[sign > 0].mean() + right[sign < 0].mean()) / 2
