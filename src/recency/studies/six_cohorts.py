"""Section 3.1: does one direction put six cohorts in training order?"""

import math
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.probes.splits import FOLDS, Task
from recency.studies.ordering import KINDS, describe_order, projections
from recency.studies.result import Result

NAMES = [f"D{number}" for number in range(1, 7)]
_ENDS = (NAMES[0], NAMES[-1])


def run(prober: Prober, cache: Cache, stand_for: Cache, name: Cache, who: Cache) -> Result:
    cohorts, cell = cache.cohorts, cache.require_fixed_cell()
    column, task = cache.column(cell), prober.task(cohorts, *_ENDS)
    pairwise, cosines = _pairs(prober, column, cohorts)
    scores = {kind: prober.of_kind(kind).cross_validate(column, task) for kind in KINDS}
    grid = prober.grid(cache, task)
    prompts = {"main": cache, "stand_for": stand_for, "name": name, "who": who}
    transfer, weakest = _transfer(prober, prompts, cell.layer, task)
    centroids, explained = _centroids(column, cohorts)
    similarity = cosines[cosines["probe"] != cosines["other"]].groupby("probe")["cosine"].mean()
    metrics = {
        "probe": grid.headline(),
        "fixed_cell": {**intervals.accuracy(task, scores[prober.probe.kind]), **cell._asdict()},
        **{kind: _order(scores[kind], cohorts) for kind in KINDS},
        "chosen_cell": _order(grid.nested_scores, cohorts),
        "pairwise": {f"{r.early}_{r.late}": r.accuracy for r in pairwise.itertuples()},
        "distance_effect": _distance_effect(prober, column, cohorts),
        "weakest_transfer": weakest,
        "most_typical_probe": similarity.idxmax(),
        "centroid_variance": explained,
    }
    spread = pd.concat(projections(scores[kind], cohorts, probe=kind) for kind in KINDS)
    tables = {"pairwise": pairwise, "cosines": cosines, "transfer": transfer}
    return Result(metrics, {**tables, "projections": spread, "centroids": centroids})


def _order(scores: np.ndarray, cohorts: np.ndarray) -> dict[str, Any]:
    middle = describe_order(scores, cohorts, NAMES[1:-1], _ENDS)
    whole = describe_order(scores, cohorts, NAMES, _ENDS)
    return {**whole, "middle_rank_correlation": middle["rank_correlation"]}


def _pairs(
    prober: Prober, column: np.ndarray, cohorts: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, directions = [], {}
    for early, late in combinations(NAMES, 2):
        task = prober.task(cohorts, early, late)
        fits = prober.fit(column, task.late, np.vstack([task.masks(), task.used]))
        estimate = intervals.accuracy(task, task.held_out(fits.scores(column[None])[0]))
        rows.append({"early": early, "late": late, **estimate})
        whole = fits.weights[0, FOLDS]
        directions[f"{early}-{late}"] = whole / max(np.linalg.norm(whole), 1e-12)
    cosines = [(a, b, float(u @ v)) for a, u in directions.items() for b, v in directions.items()]
    return pd.DataFrame(rows), pd.DataFrame(cosines, columns=["probe", "other", "cosine"])


def _distance_effect(prober: Prober, column: np.ndarray, cohorts: np.ndarray) -> intervals.Estimate:
    """D1 against D6, less D3 against D4: disjoint entities, so the errors are independent."""
    tasks = (prober.task(cohorts, *pair) for pair in (_ENDS, ("D3", "D4")))
    far, near = (intervals.accuracy(task, prober.cross_validate(column, task)) for task in tasks)
    half = math.hypot(*((part["ci_high"] - part["ci_low"]) / 2 for part in (far, near)))
    return intervals.around(far["accuracy"] - near["accuracy"], half)


def _transfer(
    prober: Prober, prompts: dict[str, Cache], layer: int, task: Task
) -> tuple[pd.DataFrame, intervals.Estimate]:
    """Prompts shift all activations alike, so each is centred first; that uses no label."""
    columns = {}
    for name, cache in prompts.items():
        prompts["main"].require_same_entities(cache)
        column = cache.column(Cell(layer, cache.data.attrs["last_token"]))
        columns[name] = column - column.mean(0)
    rows, across = [], []
    for source, column in columns.items():
        fits = prober.fit(column, task.late, task.masks())
        for target, other in columns.items():
            estimate = intervals.accuracy(task, task.held_out(fits.scores(other[None])[0]))
            rows.append({"trained_on": source, "tested_on": target, **estimate})
            if source != target:
                across.append(estimate)
    return pd.DataFrame(rows), min(across, key=lambda estimate: estimate["accuracy"])


def _centroids(column: np.ndarray, cohorts: np.ndarray) -> tuple[pd.DataFrame, dict[str, float]]:
    """Every entity in two planes: the centroids' PCA, and last minus first against the rest's."""
    means = np.stack([column[cohorts == name].mean(0) for name in NAMES])
    points, means = column - means.mean(0), means - means.mean(0)
    _, spread, axes = np.linalg.svd(means, full_matrices=False)
    along = (means[-1] - means[0]) / max(np.linalg.norm(means[-1] - means[0]), 1e-12)
    across = np.linalg.svd(means - np.outer(means @ along, along), full_matrices=False)[2][0]
    first = axes[0] if axes[0] @ along >= 0 else -axes[0]
    planes = {"pca": (first, axes[1]), "last_minus_first": (along, across)}
    table = pd.concat(
        pd.DataFrame({"plane": plane, "cohort": cohorts, "x": points @ x, "y": points @ y})
        for plane, (x, y) in planes.items()
    )
    shares = spread**2 / (spread**2).sum()
    in_plane = (points @ axes[:2].T).var(0).sum() / points.var(0).sum()
    return table, {"first": shares[0], "second": shares[1], "plane_share_of_all": in_plane}
