"""Does a probe tell an audit's cohorts apart, beyond their text and the baseline model?"""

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
from recency.probes.grid import Grid, Prober
from recency.recipe.results import plain


def measure(
    prober: Prober, caches: Mapping[str, Cache], items: Items, lengths: np.ndarray
) -> tuple[Grid, dict[str, np.ndarray], dict[str, Any]]:
    """The grid of `caches["model"]`, the baselines' held-out scores, and the metrics.

    `lengths` are in tokens, (item,).
    """
    early, late = calibrated.ends(items.order)
    task = prober.task(items.cohorts, early, late)
    grid = prober.grid(caches["model"], task)
    scores = grid.nested_scores
    rivals = {"text": text_scores(items.names, lengths.tolist(), task, items.kind == DOCUMENTS)}
    if "baseline" in caches:
        rivals["model"] = prober.grid(caches["baseline"], task).nested_scores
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
            "order": " < ".join(items.order),
            "cohorts": {
                k: {"entities": v.sum(), "mean_score": scores[v].mean()} for k, v in members.items()
            },
            "dropped_rows": dict(items.dropped),
        },
    )


def keep_probe(
    prober: Prober,
    cache: Cache,
    grid: Grid,
    items: Items,
    folder: Path,
    record: Mapping[str, Any],
    response: identity.Response,
) -> dict[str, Any]:
    """Save a probe in the new `folder`. It leaves out one fold, whose calibration is returned."""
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
