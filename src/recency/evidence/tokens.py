"""How well perfect memory of single tokens would tell two cohorts apart."""

import numpy as np

from recency.evidence.folds import Task


def token_ceiling(tokens: np.ndarray, task: Task) -> float:
    """The balanced accuracy of scoring each alias by its tokens' cohorts.

    `tokens` is (entity, slot). Each (token, slot) is worth the mean of +1 for every late alias and
    -1 for every early alias that holds it, and an alias the sum of its own. A tie counts half.
    """
    sign = np.where(task.late[task.used], 1.0, -1.0)
    scores = np.zeros(len(sign))
    for slot in tokens[task.used].T:
        kind = np.unique(slot, return_inverse=True)[1]
        scores += (np.bincount(kind, sign) / np.bincount(kind))[kind]
    right = (np.sign(scores.round(9)) * sign + 1) / 2
    return float(right[sign > 0].mean() + right[sign < 0].mean()) / 2
