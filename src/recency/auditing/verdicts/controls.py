"""Real cohorts differ in more than time: the model must beat the names and its own past."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.evidence import intervals, verdicts
from recency.evidence.folds import Task
from recency.evidence.verdicts import FOUND, INCONCLUSIVE

BASELINES = {
    "text": "the text alone",
    "model": "the baseline model",
}


def judge(task: Task, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The `baselines` and `verdict` parts of an audit's metrics.

    Every comparison must succeed, so their number needs no correction.
    """
    baselines = {
        name: {**intervals.accuracy(task, own), "advantage": intervals.advantage(task, scores, own)}
        for name, own in rivals.items()
    }
    leads = {"chance": verdicts.judge(intervals.accuracy(task, scores))}
    for name, baseline in baselines.items():
        leads[BASELINES[name]] = verdicts.judge(baseline["advantage"], null=0)
    label = verdicts.together(list(leads.values()))
    if "model" not in rivals:
        label = INCONCLUSIVE
        reason = "Without --baseline-model, what the texts mean could explain any accuracy."
    elif label == FOUND:
        reason = f"The model is above {' and '.join(leads)}."
    else:
        unbeaten = (name for name, lead in leads.items() if lead != FOUND)
        reason = f"The model is not clearly above {' or '.join(unbeaten)}."
    return {
        "baselines": {name: baselines.get(name) for name in BASELINES},
        "verdict": {"found": label == FOUND, "label": label, "reason": reason},
    }
