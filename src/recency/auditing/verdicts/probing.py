"""Probe the oldest trained cohort against the newest, beside their text and the baseline model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recency.activations.cache import Cache
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.running import calibrated, identity
from recency.auditing.running.text_baseline import text_scores
from recency.auditing.verdicts.claims import BASELINES
from recency.evidence import intervals, verdicts
from recency.evidence.folds import FOLDS, Task
from recency.evidence.results import plain
from recency.probes.grid import Grid, Prober
from recency.probes.nested import ProbeResult, probe
from recency.probes.tabulating import PROBE, grid_tables


def obstacle(items: Items) -> str:
    """Say why no probe can be fitted on these items, or return "" if one can."""
    if len(items.order) < 2:
        return "The documents have one cohort."
    blocks = np.arange(len(items.names)) if items.blocks is None else items.blocks
    fewest = min(len(set(blocks[items.cohorts == name])) for name in items.order)
    if items.blocks is not None and fewest < 2 * FOLDS:
        return f"A cohort has only {fewest} distinct documents, and a probe needs {2 * FOLDS}."
    return ""


def fit(prober: Prober, cache: Cache, items: Items) -> ProbeResult:
    """Fit the probe as a study does, with each block of items in one fold."""
    ends = calibrated.ends(items.order)
    return probe(cache, items.cohorts, *ends, groups=items.blocks, prober=prober)


def baselines(task: Task, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return each rival's accuracy and the probe's lead over it, from held-out (item,) scores."""
    measured: dict[str, Any] = dict.fromkeys(BASELINES)
    for name, rival in rivals.items():
        accuracy, lead = intervals.accuracy(task, rival), intervals.advantage(task, scores, rival)
        # Real cohorts differ, so a baseline may lie any distance from chance without failing.
        passed = verdicts.control(accuracy, accuracy, lead, margin=1)["passed"]
        measured[name] = {**accuracy, "advantage": lead, "passed": passed}
    return measured


def measure(
    found: ProbeResult, baseline: Cache | None, items: Items, lengths: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any], dict[str, np.ndarray]]:
    """Set a probe beside its baselines, on the same folds.

    Args:
        found: The probe on the model's activations.
        baseline: The baseline model's activations, if there are any.
        items: The items and their cohorts.
        lengths: The length of each item's text or prompt in tokens, (item,).

    Returns:
        The metrics, the tables of the report's grid, and each baseline's held-out (item,) scores.
    """
    task, scores = found.fitted.task, found.fitted.nested_scores
    grids: dict[str, Grid] = {PROBE: found.fitted}
    rivals = {"text": text_scores(items.names, lengths.tolist(), task, items.kind == DOCUMENTS)}
    if baseline:
        grids["baseline"] = found.on(baseline)
        rivals["model"] = grids["baseline"].nested_scores
    area = intervals.auc(task.late[task.used], scores[task.used], intervals.SCORE_INFLATION)
    members = {name: items.cohorts == name for name in items.order}
    about = {"auc": area and area["value"], "early": found.early, "late": found.late}
    metrics = {
        "probe": {**found.estimate, **about},
        "baselines": baselines(task, scores, rivals),
        "cohorts": {
            name: {"entities": rows.sum(), "mean_score": scores[rows].mean()}
            for name, rows in members.items()
        },
    }
    explored = grid_tables(grids, found.cache, items.cohorts, found.early, found.late)
    return metrics, {"grid": found.grid, **explored}, rivals


def keep_probe(
    found: ProbeResult,
    items: Items,
    folder: Path,
    record: Mapping[str, Any],
    response: identity.Response,
) -> dict[str, Any]:
    """Fit a probe on all folds but one, save it in `folder`, and return that fold's calibration."""
    kept_out = found.fitted.task.folds == 0
    fitting, testing = (
        Cache(found.cache.data.isel(entity=np.flatnonzero(rows))) for rows in (~kept_out, kept_out)
    )
    fitted = calibrated.fit_probe(found.prober, fitting, items.order)
    calibration = plain(calibrated.calibration(fitted, testing))
    folder.mkdir()
    identity.save_response(response, folder)
    calibrated.save_probe(fitted, folder, {**record, "calibration": calibration})
    return calibration
