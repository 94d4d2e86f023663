"""Tabulate every cell of a probe and of its controls, for the report's grid to be explored."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.probes.grid import Grid

PROBE = "probe"  # the source of the rows that are not a control's
_BINS = 24
_TRIM = 0.005  # This share of the scores at each end falls into the outermost bins.


def grid_tables(
    grids: Mapping[str, Grid], cache: Cache, labels: np.ndarray, early: str, late: str
) -> dict[str, pd.DataFrame]:
    """Return the tables `grids` and `grid_scores`.

    Args:
        grids: The probe's grid under the name `PROBE`, and each control's under its own name.
        cache: The activations that the probe was fitted on.
        labels: Each entity's label, (entity,). A control with shuffled labels uses its own.
        early: The label with negative scores.
        late: The label with positive scores.

    Returns:
        `grids` has a row for each source and cell, with its accuracy and interval, the number of
        `folds` that chose the cell, and the source's `nested` accuracy. `grid_scores` has a row for
        each source, cell and label, with the `counts` of held-out scores in equal bins from `low`
        to `high`.
    """
    cells, histograms = [], []
    for source, grid in grids.items():
        task = grid.task
        own_labels = np.where(task.used, np.where(task.late, late, early), labels)
        members = {label: own_labels == label for label in np.unique(own_labels)}
        estimates = []
        for index, (cell, scores) in enumerate(zip(grid.cells, grid.scores, strict=True)):
            place = {"source": source, **cell._asdict()}
            folds = int((grid.choices == index).sum())
            estimates.append({**cell._asdict(), **intervals.accuracy(task, scores), "folds": folds})
            histograms += [{**place, **row} for row in _histograms(scores, members)]
        every = (
            grid.table(cache).drop(columns="accuracy").merge(pd.DataFrame(estimates), how="left")
        )
        cells.append(every.assign(source=source, nested=task.accuracy(grid.nested_scores)))
    return {"grids": pd.concat(cells), "grid_scores": pd.DataFrame(histograms)}


def _histograms(scores: np.ndarray, members: Mapping[str, np.ndarray]) -> list[dict[str, object]]:
    """Bin each label's scores. The threshold, 0, is an edge, so no bin mixes right and wrong."""
    reach = float(np.quantile(np.abs(scores), 1 - 2 * _TRIM)) or 1.0
    places = np.clip(np.ceil(scores / reach * _BINS / 2) + _BINS / 2 - 1, 0, _BINS - 1).astype(int)
    return [
        {
            "cohort": label,
            "mean": scores[rows].mean(),
            "low": -reach,
            "high": reach,
            "counts": " ".join(map(str, np.bincount(places[rows], minlength=_BINS))),
        }
        for label, rows in members.items()
    ]
