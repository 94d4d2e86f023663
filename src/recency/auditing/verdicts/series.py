"""Follow how the signal of order rises and fades over several checkpoints of one run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing.running.panel import Reading
from recency.auditing.verdicts.ordering import Readers


def follow(
    readings: Mapping[str, Reading], steps: Mapping[str, int], readers: Readers
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Correlate each checkpoint's losses with time, on the log up to its step if that is known.

    Args:
        readings: The checkpoints' losses, by label.
        steps: The log's step at each checkpoint that could be placed, by label.
        readers: The readers of the audited model, which give the items and any baseline.

    Returns:
        Each checkpoint's adjusted correlation with time, and a table with each cohort's mean too.
    """
    metrics, rows, items = {}, [], readers.items
    baseline = {role: part for role, part in readers.losses.items() if role == "baseline"}
    for label in sorted(readings, key=lambda label: steps.get(label, np.inf)):
        step = steps.get(label)
        known = items.until(step) if step is not None and items.end is not None else items
        then = replace(readers, items=known, losses={"model": readings[label].items, **baseline})
        estimate = then.test([then.first], known.fresh)[0] if then.testable else None
        means = pd.Series(then.values[then.first]).groupby(items.cohorts).mean()
        bounds = estimate or dict.fromkeys(("value", "ci_low", "ci_high", "p_value"))
        about = {"checkpoint": label, "step": step, "reader": then.first, **bounds}
        rows += [{**about, "cohort": cohort, "mean": means[cohort]} for cohort in items.order]
        metrics[label] = estimate
    return metrics, pd.DataFrame(rows)
