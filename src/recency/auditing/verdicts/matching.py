"""Judge whether a log is the model's own: does what it knows follow the log's steps and rates?"""

from typing import Any

import numpy as np

from recency.auditing.inputs.items import Items
from recency.auditing.verdicts.ordering import ONE_TIME, UNCOMPARED, Readers
from recency.auditing.verdicts.schedule import MOMENTUM_STEPS
from recency.evidence import permutation
from recency.evidence.permutation import NO_EVIDENCE
from recency.evidence.verdicts import LEVEL

MATCHES = "matches"


def judge_log(readers: Readers, differs: bool) -> dict[str, Any]:
    """Return the keys of the verdict that say whether the log is the model's.

    Args:
        readers: The audit's readers.
        differs: Whether content changes with time. The pattern must then show both in the first
            reader and among uses of the same tokens, where otherwise either will do.
    """
    items, rows = readers.items, readers.trained
    if len(set(items.times[rows])) < 2 or readers.uncompared:
        reason = UNCOMPARED if readers.uncompared else ONE_TIME
        return {"log": NO_EVIDENCE, "log_reason": reason, "log_p_value": None}
    groups, residuals = None if items.groups is None else items.groups[rows], []
    for name in (readers.first, "same_tokens"):
        covariates = {key: part[rows] for key, part in readers.covariates(name).items()}
        regressors = permutation.design(covariates, rows.sum())
        residuals.append(permutation.unexplained(readers.values[name][rows], regressors))
    arguments = (items.times[rows], _shapes(items)[rows], readers.seed, groups)
    either, each = permutation.any_shape(np.column_stack(residuals), *arguments)
    p_value = max(each) if differs else either
    follows = "follows" if p_value <= LEVEL else "does not clearly follow"
    clock = "steps and rates" if items.rates and items.rates.doses is not None else "order"
    return {
        "log": MATCHES if p_value <= LEVEL else NO_EVIDENCE,
        "log_reason": f"How well the model knows each item {follows} the log's {clock}, "
        f"p = {p_value:.4f}.",
        "log_p_value": p_value,
    }


def _shapes(items: Items) -> np.ndarray:
    """Return the (item, shape) patterns of an optimizer: its dose, its start and its end."""
    shapes = [np.zeros(len(items.times))]
    if items.rates and items.rates.doses is not None:
        shapes.append(items.rates.doses)
    if items.end is not None:
        starts = np.array(list(map(np.min, items.exposures))) if items.exposures else items.times
        for distance in (starts - np.nanmin(starts), items.end - items.times):
            shapes.append(np.exp(-distance / MOMENTUM_STEPS))
    return np.column_stack(shapes)
