"""Real cohorts differ in more than time: the model must beat the names and its own past."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.probes import intervals
from recency.probes.splits import Task
from recency.report.claims import FOUND, INCONCLUSIVE, NOT_FOUND

BASELINES = {"text": "the names' characters and length", "model": "the baseline model"}
_MARGIN = 0.05


def judge(task: Task, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The `baselines` and `verdict` parts of an audit's metrics.

    Every comparison must succeed, so their number needs no correction.
    """
    baselines = {
        name: {**intervals.accuracy(task, own), "advantage": intervals.advantage(task, scores, own)}
        for name, own in rivals.items()
    }
    own = intervals.accuracy(task, scores)
    leads = {"chance": (own["ci_low"] - 0.5, own["ci_high"] - 0.5)}
    for name, baseline in baselines.items():
        lead: Any = baseline["advantage"]
        leads[BASELINES[name]] = lead["ci_low"], lead["ci_high"]
    unbeaten = {name: high for name, (low, high) in leads.items() if low <= 0}
    if "model" not in rivals:
        label = INCONCLUSIVE
        reason = "Without --baseline-model, what the names mean could explain any accuracy."
    elif unbeaten:
        label = NOT_FOUND if min(unbeaten.values()) < _MARGIN else INCONCLUSIVE
        reason = f"The model is not clearly above {' or '.join(unbeaten)}."
    else:
        label, reason = FOUND, f"The model is above {' and '.join(leads)}."
    return {
        "baselines": {name: baselines.get(name) for name in BASELINES},
        "verdict": {"found": label == FOUND, "label": label, "reason": reason},
    }
