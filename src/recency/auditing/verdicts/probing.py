"""Test whether a probe tells the cohorts apart, beyond their text and the baseline model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recency.activations.cache import Cache
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.readers import calibrated, identity
from recency.auditing.readers.text_baseline import text_scores
from recency.auditing.verdicts.controls import judge
from recency.evidence import intervals
from recency.evidence.results import plain
from recency.probes.grid import Grid, Prober


def fit(prober: Prober, caches: Mapping[str, Cache], items: Items) -> dict[str, Grid]:
    """Probe the oldest trained cohort against the newest in each of `caches`, on the same folds."""
    task = prober.task(items.cohorts, *calibrated.ends(items.order))
    return {role: prober.grid(cache, task) for role, cache in caches.items()}


def measure(
    prober: Prober,
    caches: Mapping[str, Cache],
    items: Items,
    lengths: np.ndarray,
    grids: Mapping[str, Grid] | None = None,
) -> tuple[Grid, dict[str, np.ndarray], dict[str, Any]]:
    """Judge the probe of the model beside the baselines.

    Args:
        prober: What fits the probes.
        caches: The activations of the "model", and of any "baseline".
        items: The items and their cohorts.
        lengths: The length of each item's text or prompt in tokens, (item,).
        grids: What `fit` returns, if that has been called already.

    Returns:
        The model's grid of probes, each baseline's held-out (item,) scores, and the metrics.
    """
    early, late = calibrated.ends(items.order)
    grids = grids or fit(prober, caches, items)
    grid = grids["model"]
    task, scores = grid.task, grid.nested_scores
    rivals = {"text": text_scores(items.names, lengths.tolist(), task, items.kind == DOCUMENTS)}
    if "baseline" in grids:
        rivals["model"] = grids["baseline"].nested_scores
    area = intervals.auc(task.late[task.used], scores[task.used], intervals.SCORE_INFLATION)
    members = {name: items.cohorts == name for name in items.order}
    return (
        grid,
        rivals,
        {
            "probe": {
                **grid.headline(),
                "auc": area and area["value"],
                "early": early,
                "late": late,
            },
            **judge(task, scores, rivals),
            "cohorts": {
                k: {"entities": v.sum(), "mean_score": scores[v].mean()} for k, v in members.items()
            },
        },
    )


def text_accuracy(prober: Prober, items: Items, lengths: np.ndarray) -> intervals.Estimate:
    """Return how well their text and (item,) `lengths` alone tell the cohorts apart."""
    task = prober.task(items.cohorts, *calibrated.ends(items.order))
    scores = text_scores(items.names, lengths.tolist(), task, items.kind == DOCUMENTS)
    return intervals.accuracy(task, scores)


def keep_probe(
    prober: Prober,
    cache: Cache,
    grid: Grid,
    items: Items,
    folder: Path,
    record: Mapping[str, Any],
    response: identity.Response,
) -> dict[str, Any]:
    """Fit a probe on all folds but one, save it in `folder`, and return that fold's calibration."""
    kept_out = grid.task.folds == 0
    fitting, testing = (
        Cache(cache.data.isel(entity=np.flatnonzero(r))) for r in (~kept_out, kept_out)
    )
    fitted = calibrated.fit_probe(prober, fitting, items.order)
    calibration = plain(calibrated.calibration(fitted, testing))
    folder.mkdir()
    identity.save_response(response, folder)
    calibrated.save_probe(fitted, folder, {**record, "calibration": calibration})
    return calibration
