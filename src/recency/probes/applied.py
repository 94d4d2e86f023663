"""Apply a fitted probe, unchanged, to other entities or to another checkpoint's activations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import FOLDS, Task
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Grid, Prober


@dataclass(frozen=True)
class Applied:
    """The scores that a cross-validated probe gives the entities of some cache.

    There are six fits: one without each fold, and one on all the folds. An entity that the probe
    met is scored by the fit without its fold, and a new entity by the last.

    Attributes:
        by_fit: Every fit's score of every entity, (fit, entity).
        fit: The fit that scores each entity, (entity,).
    """

    by_fit: np.ndarray
    fit: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """Each entity's score from a fit that was not trained on it, (entity,)."""
        return self.by_fit[self.fit, np.arange(len(self.fit))]

    def standardised(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the `scores` of some entities, after standardising each fit's over them.

        Training on moves all activations together, and so moves each fit's scores by an amount of
        its own. This takes that out, with no use of the labels.
        """
        part = self.by_fit[:, rows]
        standard = (part - part.mean(1, keepdims=True)) / part.std(1, keepdims=True).clip(1e-12)
        return Applied(standard, self.fit[rows]).scores

    def auc(self, task: Task, tests: int = 1) -> intervals.Estimate | None:
        """Return the share of the task's pairs in which the late entity has the higher score."""
        scores = self.standardised(task.used)
        groups = None if task.groups is None else task.groups[task.used]
        return intervals.auc(task.late[task.used], scores, intervals.SCORE_INFLATION, groups, tests)


def apply_probe(prober: Prober, fitted: Grid, source: Cache, target: Cache) -> Applied:
    """Score the entities of `target` with the probe `fitted`, which was fitted on `source`."""
    task = fitted.task
    cells = [*fitted.fold_cells, fitted.usual_cell]
    masks = np.vstack([task.masks(), task.used])
    by_fit = np.empty((len(cells), target.data.sizes["entity"]))
    for cell in dict.fromkeys(cells):
        _require_cell(source, target, cell)
        fits = [index for index, other in enumerate(cells) if other == cell]
        probes = prober.fit(source.column(cell), task.late, masks[fits])
        by_fit[fits] = probes.scores(target.column(cell)[None])[0]
    return Applied(by_fit, _fits_of(task, source, target))


def _fits_of(task: Task, source: Cache, target: Cache) -> np.ndarray:
    if source.has_rows_of(target):
        return task.folds
    met, asked = source.names, target.names
    # The rest of a balanced block mirrors the part that was fitted on, so a block counts as met.
    if source.blocks is not None and target.blocks is not None:
        met, asked = source.blocks, target.blocks
    if met is None or asked is None:
        return np.full(target.data.sizes["entity"], FOLDS)
    return pd.Series(task.folds).groupby(met).first().reindex(asked, fill_value=FOLDS).to_numpy()


def _require_cell(source: Cache, target: Cache, cell: Cell) -> None:
    text = source.token_texts[cell.token]
    labels = {text, target.token_texts.get(cell.token)}, {source.site, target.site}
    differs = any(len(pair - {""}) > 1 for pair in labels)  # An array has neither.
    if cell not in target.cells or target.width != source.width or differs:
        raise RecencyError(
            f"The probe reads layer {cell.layer} at token {cell.token} ({text!r}), and the other "
            "cache has no such column of the same width and site. Use a cache of the same base "
            "model and prompt that keeps it."
        )
