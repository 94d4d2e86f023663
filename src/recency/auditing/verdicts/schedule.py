"""Rule out the signs of order that an optimizer leaves, though nothing has been forgotten.

A document is known as well as it was taught. So a falling learning rate makes the earlier ones
better known, and so do Adam's first steps, which are large, and its last, which training stops
before it has fully applied them. A stage with a smaller batch teaches each document more, too.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from recency.auditing.inputs.items import FEWEST, Items
from recency.auditing.verdicts.ordering import WITHIN, Readers, disagreement
from recency.evidence import permutation
from recency.evidence.intervals import Estimate

MOMENTUM_STEPS = 10  # the time constant of the usual momentum, 0.9
SETTLING = 3 * MOMENTUM_STEPS  # by then, 96% of a gradient has been applied
_SLIGHT = 0.25  # a trend of the rate below this share of a correlation cannot account for it
_LIKE_BATCHES = 1.25  # the greatest ratio of two stages' samples per step that counts as equal
_FEW_TIMES = 3  # up to this many distinct times are whole phases of training, and not single steps


def rate_trends(readers: Readers) -> np.ndarray | None:
    """Correlate the rates with time, adjusted as the readers are; return None if they are unknown.

    The first is the rank correlation of each item's last rate. Plain correlations follow, of that
    rate and of the sum over its exposures, since a reader may follow either.
    """
    items, rows = readers.items, readers.items.fresh
    if not items.rates or not readers.testable:
        return None
    rates = [items.rates.last[rows]]
    if items.rates.doses is not None:
        rates.append(items.rates.doses[rows])
    columns = np.column_stack([rankdata(items.times[rows]), rankdata(rates[0]), *rates])
    units = permutation.unit_residuals(columns, readers.regressors(rows))
    return units[:, 0] @ units[:, 1:]


def unknown_rates(items: Items) -> str:
    """Doubt any order among the steps or dates of a log that has no learning rates."""
    if items.rates or not items.stages or items.clock.kind == "none":
        return ""
    return (
        "The learning rates are unknown, and a rising or falling rate alone makes some "
        f"{items.kind} better known. Give every row of the log its rate, in a column lr."
    )


def _batches_explain(items: Items, later: bool) -> bool:
    """Say whether the stages' batches shrank with time or, unless `later`, whether they grew."""
    if items.end is None or not all(stage.rows for stage in items.stages):
        return False
    stages = [items.stages[place] for place in np.unique(items.last_stages[items.fresh])]
    sizes = np.array([stage.rows / (stage.last - stage.first + 1) for stage in stages])
    sizes = sizes if later else sizes[::-1]
    return bool((np.maximum.accumulate(sizes) > _LIKE_BATCHES * sizes).any())


def explanation(readers: Readers, estimate: Estimate | None) -> str:
    """Doubt the first reader's `estimate` if the optimizer could have brought its sign about."""
    items, rows, trends = readers.items, readers.items.fresh, rate_trends(readers)
    verdict = permutation.order_verdict([estimate]) if estimate else permutation.NO_EVIDENCE
    if not estimate or verdict == permutation.NO_EVIDENCE or trends is None or not items.rates:
        return ""

    def holds_among(some: np.ndarray) -> bool:
        if some.sum() < 2 * FEWEST:
            return False
        first, second = (readers.test([name], some)[0] for name in (readers.first, "same_tokens"))
        agreed = not disagreement(readers, first, second)
        return agreed and permutation.order_verdict([first]) == verdict

    later = estimate["value"] > 0
    if _batches_explain(items, later):
        readers = replace(readers, ground=WITHIN)
        if not holds_among(rows):
            return (
                f"The batches {'shrank' if later else 'grew'} from stage to stage, and a smaller "
                "batch teaches each sample more. The trend does not show within the stages. Train "
                "them all with one batch size."
            )
    if (trends / estimate["value"]).max() >= _SLIGHT:
        values, counts = np.unique(items.rates.last[rows], return_counts=True)
        rows = rows & (items.rates.last == values[counts.argmax()]) & (items.rates.last > 0)
        if not holds_among(rows):
            return (
                f"The learning rate {'rose' if later else 'fell'} with time, which is enough to "
                f"make {'later' if later else 'earlier'} {items.kind} better known. Only a run at "
                "a constant rate can part the two."
            )
    if later or items.end is None or len(set(items.times[rows])) <= _FEW_TIMES:
        return ""
    firsts, lasts = np.array([stage[1:3] for stage in items.stages]).T
    own = np.minimum(items.last_stages, len(lasts) - 1)
    settled = (items.times >= firsts[own] + SETTLING) & (items.times <= lasts[own] - SETTLING)
    if holds_among(rows & settled):
        return ""
    return (
        f"Earlier {items.kind} are known better, but not without the first and the last {SETTLING} "
        "steps, where an optimizer teaches more and less than its rate says. A longer run can tell."
    )
