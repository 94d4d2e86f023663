"""Does a probe that was fitted on one prompt work on another?"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import Task
from recency.probes.grid import Prober


def last_column(cache: Cache, layer: int) -> np.ndarray:
    """(entity, hidden) at the prompt's last token, centred: prompts shift all entities alike."""
    column = cache.column(Cell(layer, cache.data.attrs["last_token"]))
    return column - column.mean(0)


def across_prompts(
    prober: Prober, prompts: Mapping[str, Cache], layer: int, task: Task
) -> tuple[pd.DataFrame, intervals.Estimate]:
    """The accuracy for every pair of `prompts`, and that of the weakest pair of different ones."""
    for cache in prompts.values():
        next(iter(prompts.values())).require_same_entities(cache)
    columns = {name: last_column(cache, layer) for name, cache in prompts.items()}
    scores = {}
    for source, column in columns.items():
        fits = prober.fit(column, task.late, task.masks())
        for target, other in columns.items():
            scores[source, target] = task.held_out(fits.scores(other[None])[0])
    rows = [
        {"trained_on": source, "tested_on": target, **intervals.accuracy(task, own)}
        for (source, target), own in scores.items()
    ]
    across = [own for (source, target), own in scores.items() if source != target]
    weakest = intervals.weakest(lambda tests: [intervals.accuracy(task, s, tests) for s in across])
    return pd.DataFrame(rows), weakest
