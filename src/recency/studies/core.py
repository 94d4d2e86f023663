"""Sections 2, 3.1 and 3.3: can a probe tell the first cohort from the second?"""

from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.probes import intervals
from recency.probes.grid import Grid, Prober
from recency.probes.splits import shuffled
from recency.studies.result import Result


def run(prober: Prober, trained: Cache, mixed: Cache, base: Cache, reset: Cache) -> Result:
    cohorts = trained.cohorts
    for other in (mixed, base, reset):
        trained.require_same_entities(other)
    task = prober.task(cohorts, "D1", "D2")
    grid, reset_grid = prober.grid(trained, task), prober.grid(reset, task)
    control_grids = {
        "mixed": prober.grid(mixed, task),
        "shuffled": prober.grid(trained, prober.task(shuffled(cohorts, prober.seed), "D1", "D2")),
        "untrained": prober.grid(base, task),
    }
    controls = {name: control(part, len(control_grids)) for name, part in control_grids.items()}
    probe = grid.headline()
    metrics: dict[str, Any] = {
        "found": probe["ci_low"] > 0.5 and all(part["passed"] for part in controls.values()),
        "entities": len(cohorts),
        "probe": probe,
        "fixed_cell": fixed_cell(grid, trained),
        "controls": controls,
        "embeddings_reset": intervals.accuracy(task, reset_grid.nested_scores),
    }
    return Result(metrics, {"grid": grid.table(trained), "scores": score_table(grid, trained)})


def control(grid: Grid, controls: int) -> dict[str, Any]:
    """A control passes when its interval, corrected for their number, covers chance."""
    estimate = intervals.accuracy(grid.task, grid.nested_scores, controls)
    return {**estimate, "passed": intervals.covers(estimate, 0.5)}


def fixed_cell(grid: Grid, cache: Cache) -> dict[str, Any] | None:
    cell = cache.fixed_cell
    return cell and {**intervals.accuracy(grid.task, grid.at(cell)), **cell._asdict()}


def score_table(grid: Grid, cache: Cache) -> pd.DataFrame:
    cells = pd.DataFrame([grid.cells[index] for index in grid.choices[grid.task.folds]])
    entities = {"alias": cache.values("alias"), "cohort": cache.cohorts, "fold": grid.task.folds}
    return pd.DataFrame({**entities, **cells, "score": grid.nested_scores})
