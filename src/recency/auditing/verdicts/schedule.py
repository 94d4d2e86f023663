"""Rule out the signs of order that an optimizer leaves, though nothing has been forgotten.

A document is known as well as it was taught. So a falling learning rate makes the earlier ones
better known, and so do Adam's first steps, which are large, and its last, which training stops
before it has fully applied them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from recency.auditing.inputs.items import FEWEST, Items
from recency.evidence.intervals import correlation_terms

MOMENTUM_STEPS = 10  # the time constant of the usual momentum, 0.9
SETTLING = 3 * MOMENTUM_STEPS  # by then, 96% of a gradient has been applied
_SLIGHT = 0.25  # a trend of the rate below this share of a correlation cannot account for it
_FEW_TIMES = 12  # up to this many distinct times may be cohorts, each with a schedule of its own


def with_trainer_rates(items: Items, state: Mapping[str, Any]) -> Items:
    """Give items without rates those of a `trainer_state.json`, if their log is of that run.

    The Trainer records a rate only every `logging_steps`, so the rest are interpolated.
    """
    records = state.get("log_history", [])
    rates = {row["step"]: row["learning_rate"] for row in records if "learning_rate" in row}
    if items.rates or items.end is None or len(rates) < 2:
        return items
    if not state["global_step"] - 1 <= items.end <= state.get("max_steps", 0):
        return items
    steps, values = np.array(sorted(rates.items())).T
    changes = make_interp_spline(steps, values - values[0], k=1)  # a constant rate stays exact
    times = items.exposures or list(items.times[:, None])
    each = [np.maximum(values[0] + changes(part), 0) for part in times]
    return items.at_rates(times, each, "trainer_state.json")


def rate_trend(items: Items) -> float | None:
    """Return the rank correlation of the rate with time: 0 if it is constant, None if unknown."""
    rows = np.isfinite(items.times)
    return items.rates and correlation_terms(items.rates.last[rows], items.times[rows])[0]


def explanation(items: Items, correlation: float, holds: Callable[[np.ndarray], bool]) -> str:
    """Say how the optimizer could have brought about a verdict on order; "" if it could not.

    Args:
        items: The items, with their times and any rates.
        correlation: The reader's rank correlation with time, which gave the verdict.
        holds: Whether the verdict also holds among some of the items, given as an (item,) mask.
    """

    def holds_among(rows: np.ndarray) -> bool:
        return rows.sum() >= 2 * FEWEST and holds(rows)

    rows, trend = np.isfinite(items.times), rate_trend(items)
    # With rates beside them, even a few distinct times are single steps.
    stepwise = len(set(items.times[rows])) > (3 if items.rates else _FEW_TIMES)
    if items.rates and trend and trend / correlation >= _SLIGHT:
        values, counts = np.unique(items.rates.last[rows], return_counts=True)
        rows &= (items.rates.last == values[counts.argmax()]) & (items.rates.last > 0)
        if not holds_among(rows):
            return (
                f"The learning rate {'rose' if trend > 0 else 'fell'} with time, which predicts "
                "that sign, and it does not show among items trained at one rate."
            )
    if correlation > 0 or not stepwise:
        return ""
    if not items.rates:
        return "A falling learning rate, which most runs have, would give that sign."
    if items.end is not None:
        first = min(map(np.min, items.exposures)) if items.exposures else np.nanmin(items.times)
        if not holds_among(
            rows & (items.times >= first + SETTLING) & (items.times <= items.end - SETTLING)
        ):
            return (
                f"That does not hold without the first and the last {SETTLING} steps, where an "
                "optimizer teaches more and less than its rate says."
            )
    return ""
