"""The probe grid from a store: our batched solver against a loop over scikit-learn.

Both make the 15 fits that nested cross-validation needs in each cell. scikit-learn is timed with
its default tolerance and iteration limit, which stop it short of the optimum that ours reaches.
So agreement is judged on one more fit, which it takes to the optimum.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from capture import ours as write_cache
from capture import prompts_of
from common import Workload, finish, parser, summary, timed, workload
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from recency.activations.cache import Cache, Cell
from recency.evidence.folds import Task
from recency.probes.grid import Prober
from recency.settings.schema import Probe


def fitted(x: np.ndarray, task: Task, train: np.ndarray, probe: Probe, **more: Any) -> np.ndarray:
    if probe.features == "standardised":
        x = StandardScaler().fit(x[train]).transform(x)
    model = LogisticRegression(C=probe.C, class_weight="balanced", **more)
    return model.fit(x[train], task.late[train]).decision_function(x)


def looped(cache: Cache, task: Task, cells: list[Cell], probe: Probe) -> list[float]:
    accuracies = []
    for cell in cells:
        column, scores = cache.column(cell), []
        for train in task.masks(nested=True):
            scores.append(fitted(column, task, train, probe))
        accuracies.append(task.accuracy(task.held_out(np.array(scores))))
    return accuracies


def measure(work: Workload, count: int | None = None) -> dict[str, Any]:
    """Both are timed on `count` cells, spread over the grid."""
    prober = Prober(work.recipe.probe)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with TemporaryDirectory() as temporary:
        path = Path(temporary) / "cache.zarr"
        write_cache(work, prompts_of(work), path, statistics=False)
        cache = Cache.open(path)
        cells, task = cache.cells, prober.task(cache.cohorts, "D1", "D2")
        cells = cells[:: max(1, len(cells) // (count or len(cells)))][:count]
        prober.grid(cache, task, cells[:1])
        ours, grid = timed(prober.grid, cache, task, cells)
        # On small problems scikit-learn's thread pools get in each other's way.
        with threadpool_limits(None if work.size == "paper" else 1):
            theirs, expected = timed(looped, cache, task, cells, prober.probe)
        test, column = task.folds == 0, cache.column(cells[0]).astype(float)
        exact = fitted(column, task, ~test, prober.probe, solver="newton-cholesky", tol=1e-10)[test]
    error = float(np.linalg.norm(grid.scores[0, test] - exact) / np.linalg.norm(exact))
    gap = float(np.abs(np.array(list(map(task.accuracy, grid.scores))) - expected).max())
    seconds = {"ours": ours, "scikit_learn": theirs}
    more = {"cells": len(cells), "relative_error": error, "largest_accuracy_gap": gap}
    return summary(work.size, seconds, error < 0.02, **more)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--cells", type=int, help="Time both on this many.")
    options = arguments.parse_args()
    finish(measure(workload(options.size, options.entities), options.cells))


if __name__ == "__main__":
    main()
