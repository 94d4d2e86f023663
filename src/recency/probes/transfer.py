"""Test whether a probe that was fitted on one prompt works on another."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import Task
from recency.probes.grid import Grid, Prober


def last_column(cache: Cache, layer: int) -> np.ndarray:
    """Return one layer's (entity, hidden) activations at the prompt's last token, centred.

    Centring removes the shift that a change of prompt gives to all entities alike.
    """
    column = cache.column(Cell(layer, cache.data.attrs["last_token"]))
    return column - column.mean(0)


def with_main(main: Cache, others: Mapping[str, Cache]) -> dict[str, Cache]:
    """Put a checkpoint's `main` cache before its caches under `others`, if it too ends in a prompt.

    That of documents ends in their trained text, so only the other prompts can be compared.
    """
    return dict(others) if main.of_documents else {"main": main, **others}


def at_last_token(prober: Prober, prompts: Mapping[str, Cache], task: Task) -> Grid:
    """Probe the first prompt at its last token, in the layers that all the prompts keep."""
    first, *_ = caches = list(prompts.values())
    shared = set.intersection(*({*cache.values("layer").tolist()} for cache in caches))
    cells = [Cell(layer, first.data.attrs["last_token"]) for layer in sorted(shared)]
    return prober.grid(first, task, cells)


def across_prompts(
    prober: Prober, prompts: Mapping[str, Cache], layers: Sequence[int], task: Task
) -> tuple[pd.DataFrame, intervals.Estimate]:
    """Fit a probe on each prompt, and score it on the held-out entities of every prompt.

    Args:
        prober: The settings of the probe.
        prompts: Two or more caches of the same entities, by the name of their prompt.
        layers: For each fold, the layer to read at each prompt's last token.
        task: The cohorts to tell apart, and their folds.

    Returns:
        A table with `trained_on`, `tested_on`, `accuracy`, `ci_low` and `ci_high` for every pair of
        prompts, and the estimate of the lowest accuracy between two different prompts.
    """
    for cache in prompts.values():
        next(iter(prompts.values())).require_same_entities(cache)
    scores = {pair: np.zeros(len(task.used)) for pair in product(prompts, repeat=2)}
    for layer in set(layers):
        columns = {name: last_column(cache, layer) for name, cache in prompts.items()}
        reads_it = np.array(layers)[task.folds] == layer
        for source, column in columns.items():
            fits = prober.fit(column, task.late, task.masks())
            for target, other in columns.items():
                held_out = task.held_out(fits.scores(other[None])[0])
                scores[source, target][reads_it] = held_out[reads_it]
    rows = [
        {"trained_on": source, "tested_on": target, **intervals.accuracy(task, held_out)}
        for (source, target), held_out in scores.items()
    ]
    across = [held_out for (source, target), held_out in scores.items() if source != target]
    weakest = intervals.weakest(lambda tests: [intervals.accuracy(task, s, tests) for s in across])
    return pd.DataFrame(rows), weakest
