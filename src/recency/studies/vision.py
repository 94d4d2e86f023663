"""Appendix E: can a probe tell a ResNet's early classes from its late ones?"""

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.probes.splits import shuffled
from recency.studies.core import control
from recency.studies.result import Result


def run(prober: Prober, cache: Cache) -> Result:
    """Rows are images and aliases are classes. A class is never on both sides of a split."""
    cohorts, classes = cache.cohorts, cache.values("alias")
    task = prober.task(cohorts, "D1", "D2", classes)
    grid = prober.grid(cache, task)
    scrambled = prober.task(shuffled(cohorts, prober.seed, classes), "D1", "D2", classes)
    rows = []
    for cell in grid.cells:
        column = cache.column(cell)
        fitted = prober.fit(column, task.late, task.used[None]).scores(column[None])[0, 0]
        held_out = intervals.accuracy(task, grid.at(cell))
        rows.append({"layer": cell.layer, **held_out, "training_accuracy": task.accuracy(fitted)})
    chosen = rows[grid.cells.index(grid.usual_cell)]
    metrics = {
        "classes": len(np.unique(classes)),
        "probe": {
            **intervals.accuracy(task, grid.nested_scores),
            "layer": chosen["layer"],
            "training_accuracy": chosen["training_accuracy"],
        },
        "shuffled": control(prober.grid(cache, scrambled), 1),
        "classification": cache.data.attrs["classification"],
    }
    return Result(metrics, {"layers": pd.DataFrame(rows)})
