"""The probe grid from a store: our batched solver against a loop over scikit-learn.

Both make the 15 fits that nested cross-validation needs in each cell. scikit-learn is timed with
its default tolerance and iteration limit, which stop it short of the optimum that ours reaches.
"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from capture import ours as write_cache
from capture import prompts_of
from common import finish, parser, timed, workload
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from recency.activations.cache import Cache, Cell
from recency.probes.grid import Prober
from recency.probes.splits import Task
from recency.recipe.schema import Probe


def looped(cache: Cache, task: Task, cells: list[Cell], probe: Probe) -> list[float]:
    accuracies = []
    for cell in cells:
        column, scores = cache.column(cell), []
        for train in task.masks(nested=True):
            x = column
            if probe.features == "standardised":
                x = StandardScaler().fit(column[train]).transform(column)
            model = LogisticRegression(C=probe.C, class_weight="balanced")
            scores.append(model.fit(x[train], task.late[train]).decision_function(x))
        accuracies.append(task.accuracy(task.held_out(np.array(scores))))
    return accuracies


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--cells", type=int, help="Time both on this many, spread over the grid."
    )
    options = arguments.parse_args()
    work = workload(options)
    prober = Prober(work.recipe.probe)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with TemporaryDirectory() as temporary:
        path = Path(temporary) / "cache.zarr"
        write_cache(work, prompts_of(work), path, statistics=False)
        cache = Cache.open(path)
        cells, task = cache.cells, prober.task(cache.cohorts, "D1", "D2")
        cells = cells[:: max(1, len(cells) // (options.cells or len(cells)))]
        prober.grid(cache, task, cells[:1])
        ours, grid = timed(prober.grid, cache, task, cells)
        # On small problems scikit-learn's thread pools get in each other's way.
        with threadpool_limits(1 if options.size == "cpu" else None):
            theirs, expected = timed(looped, cache, task, cells, prober.probe)
    gap = float(np.abs(np.array(list(map(task.accuracy, grid.scores))) - expected).max())
    seconds = {"ours": ours, "scikit_learn": theirs}
    finish(options.size, seconds, gap <= 0.005, cells=len(cells), largest_accuracy_gap=gap)


if __name__ == "__main__":
    main()
