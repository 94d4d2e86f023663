"""Test whether what a model knows follows a log's order and rates, in any shape."""

from dataclasses import replace

import numpy as np

from recency.auditing.inputs.items import Items
from recency.auditing.verdicts.ordering import CONTROLLED, WITHIN, Readers
from recency.auditing.verdicts.schedule import MOMENTUM_STEPS
from recency.evidence import permutation

_FEW_GROUPS = 12


def follows_log(readers: Readers, random: bool) -> float | None:
    """Return the p-value of the hypothesis that it does not, or None if that cannot be tested.

    Args:
        readers: The audit's readers. Beside a control model the pattern must show both in the first
            of them and among uses of the same tokens, where otherwise either will do.
        random: Whether each stage's order was random. The test then stays within stages, where it
            is exact.
    """
    if not readers.ground:
        return None
    readers = replace(readers, ground=WITHIN) if random else readers
    items, rows = readers.items, readers.items.fresh
    residuals = [
        permutation.unexplained(readers.values[name][rows], readers.regressors(rows, name))
        for name in (readers.first, "same_tokens")
    ]
    arguments = (readers.seed, readers.groups(rows), readers.strata[rows])
    either, each = permutation.any_shape(
        np.column_stack(residuals), items.times[rows], _shapes(items)[rows], *arguments
    )
    return max(each) if readers.ground == CONTROLLED else either


def only_groups(items: Items, order: str) -> str:
    """Doubt that a pattern confirms the order, if the items are in a few groups.

    Any order of a few groups fits some curve, so there the verdict `order` must give the direction.
    """
    if not items.stages:
        return "A table of cohorts is no log. Give --documents to have an order confirmed."
    count = len(set(items.times[items.fresh]))
    if count > _FEW_GROUPS or order == permutation.SUPPORTED:
        return ""
    return (
        f"The {items.kind} have just {count} different times, and any order of so few groups fits "
        "some curve. Log each step with recency.log_exposures to have the order confirmed."
    )


def _shapes(items: Items) -> np.ndarray:
    """Return the (item, shape) patterns of an optimizer: its dose, its start and its end."""
    shapes = [np.zeros(len(items.times))]
    if items.rates and items.rates.doses is not None:
        shapes.append(items.rates.doses)
    if items.end is not None:
        for distance in (items.starts - np.nanmin(items.starts), items.end - items.times):
            shapes.append(np.exp(-distance / MOMENTUM_STEPS))
    return np.column_stack(shapes)
