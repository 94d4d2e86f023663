"""The caveats and warnings that go with an audit's verdicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.auditing.inputs.items import DOCUMENTS, Steps
from recency.auditing.verdicts.ordering import Readers
from recency.evidence.permutation import REVERSED

_RELATED = 0.1  # correlation of weights; independent runs give about 0.01, and fine-tunes near 1

EXACT = (
    "The test of order is exact only if the order of training was random. Otherwise whatever else "
    "changed with time, such as topic or difficulty, can pass for it: name it with --covariate, or "
    "give --control-model, trained on the same data shuffled."
)
CONTROLLED = (
    "The order of training is not known to be random, so the test is not exact. The control model "
    "cancels the content, but the two runs still differ by chance."
)
RANDOM = "The order of training was random, so the test is exact."
FOUND_ALONE = (
    "That the cohorts are told apart is, alone, no evidence of time: a probe is fitted to the "
    "labels, cannot tell which cohort is later, and finds any difference that fine-tuning taught."
)


def cautions(
    verdict: Mapping[str, Any],
    readers: Readers,
    weights: Mapping[str, np.ndarray | None],
    steps: Steps | None,
) -> dict[str, str]:
    """Return the warnings that an audit's verdicts need, by key.

    Args:
        verdict: The verdicts.
        readers: The items and the models' losses on them.
        weights: A sample of the weights of the model and of the baseline.
        steps: The model's steps, if it is a Trainer's checkpoint.
    """
    warnings, items, losses = {}, readers.items, readers.losses
    if "baseline" in losses:
        fall = losses["baseline"].total - losses["model"].total
        reasons = {
            "their weights are unrelated": _unrelated(weights["model"], weights["baseline"]),
            "it computes the same as the model": not fall.any(),
            "it has the lower loss on these documents": items.kind == DOCUMENTS and fall.sum() < 0,
        }
        if reason := next((text for text, holds in reasons.items() if holds), None):
            warnings["baseline"] = (
                f"The baseline model is evidently not the model's ancestor: {reason}. Name the "
                "model that this training run started from."
            )
    if "control" in losses and np.array_equal(losses["control"].total, losses["model"].total):
        warnings["control"] = "The control model is the model itself. Train one on shuffled data."
    if verdict.get("content_differs") and "control" not in losses:
        warnings["content"] = (
            "The cohorts differ in their content, so the order was not random and the test is not "
            "exact. Before you publish this verdict, repeat it with --control-model."
        )
    if verdict["order"] == REVERSED and not items.rates:
        warnings["rates"] = (
            "The learning rates are unknown. If one falling rate ran through all the cohorts, that "
            "alone makes the earlier ones better known. Give the log a column lr."
        )
    if steps and items.samples and items.end and items.end < steps.taken:
        warnings["steps"] = (
            f"The model has had {steps.taken} steps, and the log ends at {items.end:.0f}. If the "
            "run went back to its best checkpoint, audit that one, or give the whole log."
        )
    return warnings


def _unrelated(model: np.ndarray | None, baseline: np.ndarray | None) -> bool:
    if model is None or baseline is None:
        return False
    return model.shape != baseline.shape or np.corrcoef(model, baseline)[0, 1] < _RELATED
