"""Compare an audit's probe with the text alone and with the model before its fine-tune."""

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
    """Judge the probe as a claim whose controls are the baselines.

    Args:
        task: The two cohorts and the folds.
        scores: The probe's held-out scores, (item,).
        rivals: The held-out scores of each of `BASELINES` that was run, (item,).

    Returns:
        The `baselines` and `verdict` parts of an audit's metrics. Every control must pass, so
        their number needs no correction.
    """
    probe, baselines = intervals.accuracy(task, scores), {}
    for name, rival in rivals.items():
        accuracy, lead = intervals.accuracy(task, rival), intervals.advantage(task, scores, rival)
        # Real cohorts differ, so a baseline may lie any distance from chance without failing.
        passed = verdicts.control(accuracy, accuracy, lead, margin=1)["passed"]
        baselines[name] = {**accuracy, "advantage": lead, "passed": passed}
    claim = verdicts.Claim("The cohorts are told apart", "probe", controls=tuple(baselines))
    leads = [verdicts.judge(part["advantage"], null=0) for part in baselines.values()]
    label = verdicts.together([claim.verdict({"probe": probe, **baselines}), *leads])
    unbeaten = ["chance"] * (verdicts.judge(probe) != FOUND)
    unbeaten += [BASELINES[name] for name, part in baselines.items() if not part["passed"]]
    if "model" not in rivals:
        label = INCONCLUSIVE
        reason = "Without --baseline-model, what the texts mean could explain any accuracy."
    elif unbeaten:
        reason = f"The model is not clearly above {' or '.join(unbeaten)}."
    else:
        reason = f"The model is above {' and '.join(['chance', *BASELINES.values()])}."
    return {
        "baselines": {name: baselines.get(name) for name in BASELINES},
        "verdict": {"found": label == FOUND, "label": label, "reason": reason},
    }
