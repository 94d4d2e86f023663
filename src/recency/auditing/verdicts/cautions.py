"""What a reader of an audit's verdict must be told."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recency.auditing.readers.reading import Losses

_RELATED = 0.1  # correlation of weights; independent runs give about 0.01, and fine-tunes near 1

EXACT = (
    "The test of order is exact only if the order of training was random. Otherwise whatever else "
    "changed with time, such as topic or difficulty, can pass for it: name it with --covariate, or "
    "give --control-model, trained on the same data shuffled."
)
FOUND_ALONE = (
    "That the cohorts are told apart is, alone, no evidence of time: a probe is fitted to the "
    "labels, cannot tell which cohort is later, and finds any difference that fine-tuning taught."
)


def cautions(
    verdict: Mapping[str, Any],
    losses: Mapping[str, Losses],
    weights: Mapping[str, np.ndarray | None],
    of_documents: bool,
) -> dict[str, str]:
    """Warnings by key. `weights` has a sample of each model's."""
    found = {}
    if "baseline" in losses:
        fall = losses["baseline"].total - losses["model"].total
        reasons = {
            "their weights are unrelated": _unrelated(weights["model"], weights["baseline"]),
            "it computes the same as the model": not fall.any(),
            "it has the lower loss on these documents": of_documents and fall.sum() < 0,
        }
        if reason := next((text for text, holds in reasons.items() if holds), None):
            found["baseline"] = (
                f"The baseline model is evidently not the model's ancestor: {reason}. Name the "
                "model that this training run started from."
            )
    if "control" in losses and np.array_equal(losses["control"].total, losses["model"].total):
        found["control"] = "The control model is the model itself. Train one on shuffled data."
    if verdict.get("content_differs") and "control" not in losses:
        found["content"] = (
            "The cohorts differ in their content, so the order was not random and the test is not "
            "exact. Before you publish this verdict, repeat it with --control-model."
        )
    return found


def _unrelated(own: np.ndarray | None, other: np.ndarray | None) -> bool:
    if own is None or other is None:
        return False
    return own.shape != other.shape or np.corrcoef(own, other)[0, 1] < _RELATED
