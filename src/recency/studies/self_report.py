"""Section 3.6: once taught to, can the model say in which stage it met an alias?"""

import numpy as np
import pandas as pd

from recency.measurements.arrays import Arrays
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.probes.splits import Task
from recency.studies.result import Result


def run(prober: Prober, measured: Arrays) -> Result:
    late, held_out = measured["late"], measured["held_out"]
    folds = np.zeros(len(late), int)
    test, taught = Task(held_out, late, folds), Task(~held_out, late, folds)
    metrics, rows = {}, []
    for model in ("sequential", "mixed"):
        # One fixed split, so cross-validation's extra variance does not arise.
        estimate = intervals.accuracy(test, measured[model], inflation=1)
        metrics[model] = {**estimate, "taught_accuracy": taught.accuracy(measured[model])}
        rows.append({"model": model, **metrics[model]})
    gain = intervals.advantage(test, measured["sequential"], measured["mixed"])
    summary = {**metrics, "advantage": gain, "held_out_aliases": held_out.sum()}
    return Result(summary, {"accuracy": pd.DataFrame(rows)})
