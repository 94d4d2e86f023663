"""Does the model use the recency direction? Steer along it, erase it, and let facts conflict."""

from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.measurements.arrays import Arrays
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.studies.result import Result

_OUTCOMES = ("self_report", "recall", "confidence", "conflict")
_TESTS = 2 * len(_OUTCOMES)  # each is steered and erased


def run(prober: Prober, contradicted: Cache, steering: Arrays, conflict: Arrays) -> Result:
    measured = {**steering, **conflict}
    strengths = measured["strengths"]
    metrics: dict[str, Any] = {"softmax": contradicted.data.attrs["softmax"]}
    curves = []
    for outcome in _OUTCOMES:
        plain, steered, erased = (
            measured[f"{outcome}_{k}"] for k in ("plain", "steered", "erased")
        )
        slopes = np.einsum("s,dse->de", strengths, steered) / (strengths @ strengths)
        means = np.column_stack([steered.mean(2), np.full(len(steered), plain.mean())])
        for direction, values in enumerate(means):
            curve = {"direction": direction, "strength": [*strengths, 0], "value": values}
            curves.append(pd.DataFrame({"outcome": outcome, **curve}))
        if outcome == "self_report":
            # Steering should change the answer; erasing should make it less often right.
            plain, erased = ((x > 0.5) == measured["self_report_late"] for x in (plain, erased))
        metrics[outcome] = {
            "baseline": plain.mean(),
            "steering": beyond_random(slopes, _TESTS),
            "erasure": beyond_random(erased.astype(float) - plain, _TESTS),
        }
    metrics["conflict"] |= _prediction(prober, contradicted, conflict)
    effects = [
        {"outcome": outcome, "edit": edit, **metrics[outcome][edit]}
        for outcome in _OUTCOMES
        for edit in ("steering", "erasure")
    ]
    return Result(metrics, {"steering": pd.concat(curves), "effects": pd.DataFrame(effects)})


def beyond_random(effects: np.ndarray, tests: int) -> intervals.Estimate:
    """Row 0's mean effect less that of the other rows, the random directions.

    The interval covers the entities and the spread of one more random direction, so a direction
    that is no more special than those rarely clears it.
    """
    random = effects[1:].mean(1)
    excess = effects[0] - effects[1:].mean(0)
    variance = excess.var(ddof=1) / len(excess) + random.var(ddof=1) * (1 + 1 / len(random))
    half = intervals.critical(tests, len(random) - 1) * np.sqrt(variance)
    return intervals.around(float(excess.mean()), float(half))


def _prediction(prober: Prober, cache: Cache, conflict: Arrays) -> dict[str, Any]:
    """Among contradicted entities, do the more recent-looking ones give the newer answer?"""
    grid = prober.grid(cache, prober.task(cache.cohorts, "D2", "D1"))
    scores = grid.nested_scores[conflict["entities"]]
    return {
        "probe": grid.headline(),
        "newer_wins": (conflict["margin"] > 0).mean(),
        "auc": intervals.auc(conflict["margin"] > 0, scores),
        # A common answer wins before it is ever taught. The score should not predict that.
        "auc_before_contradiction": intervals.auc(conflict["margin_before"] > 0, scores),
    }
