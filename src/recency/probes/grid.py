"""Probe every cell of a cache, and choose among cells without looking at the test fold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import Task, make_task
from recency.plumbing.progress import progress
from recency.probes.cluster import map_on_cluster
from recency.recipe.schema import Probe

if TYPE_CHECKING:
    from recency.probes.linear import Fits

KINDS = ("logistic", "difference_of_means")
# Values in the cells that are fitted together: a CPU's cache, or about 1 GB of a GPU.
_TOGETHER = {"cpu": 2**21, "cuda": 2**28}


@dataclass(frozen=True)
class Grid:
    """Held-out scores of one task at each of `cells`."""

    task: Task
    cells: list[Cell]
    scores: np.ndarray  # (cell, entity), held out
    inner: np.ndarray  # (cell, fold): accuracy within the rest of the entities

    @property
    def choices(self) -> np.ndarray:
        """For each fold, the index of the cell that did best without it."""
        return self.inner.argmax(0)

    @property
    def nested_scores(self) -> np.ndarray:
        """Each entity's score at the cell that was chosen without its fold."""
        return self.task.held_out(self.scores[self.choices])

    @property
    def usual_cell(self) -> Cell:
        """The cell chosen most often."""
        votes = Counter(self.choices.tolist())
        return self.cells[max(votes, key=lambda index: (votes[index], self.inner[index].mean()))]

    def at(self, cell: Cell) -> np.ndarray:
        """Held-out scores at one cell, (entity,)."""
        return self.scores[self.cells.index(cell)]

    def headline(self, tests: int = 1) -> dict[str, Any]:
        """The nested accuracy with its interval, and the usual cell's layer and token."""
        nested = intervals.accuracy(self.task, self.nested_scores, tests)
        return {**nested, **self.usual_cell._asdict()}

    def fixed_cell(self, cache: Cache) -> dict[str, Any] | None:
        """The accuracy at the paper's cell, with its layer and token; None if it is not kept."""
        cell = cache.fixed_cell
        return cell and {**intervals.accuracy(self.task, self.at(cell)), **cell._asdict()}

    def score_table(self, cache: Cache, cohorts: np.ndarray | None = None) -> pd.DataFrame:
        """Each entity's cohort, fold, the cell chosen for that fold, and its held-out score."""
        cells = pd.DataFrame([self.cells[index] for index in self.choices[self.task.folds]])
        labels = cache.cohorts if cohorts is None else cohorts
        entities = {"alias": cache.values("alias"), "cohort": labels, "fold": self.task.folds}
        return pd.DataFrame({**entities, **cells, "score": self.nested_scores})

    def table(self, cache: Cache) -> pd.DataFrame:
        """Every cell of the cache. Those before the alias are not fitted and have no accuracy."""
        found = dict(zip(self.cells, map(self.task.accuracy, self.scores), strict=True))
        tokens = list(zip(cache.values("token"), cache.values("token_text"), strict=True))
        rows = [
            (layer, token, repr(str(text)), found.get(Cell(layer, token)))
            for layer in cache.values("layer")
            for token, text in tokens
        ]
        return pd.DataFrame(rows, columns=["layer", "token", "token_text", "accuracy"])


@dataclass(frozen=True)
class Prober:
    """How to probe: the settings that every study shares."""

    probe: Probe = Probe()
    seed: int = 0
    device: str = "auto"
    scheduler: str | None = None

    def of_kind(self, kind: str) -> "Prober":
        """The same settings with another of `KINDS`."""
        return replace(self, probe=self.probe.model_copy(update={"kind": kind}))

    def task(
        self, cohorts: Cache | np.ndarray, early: str, late: str, groups: np.ndarray | None = None
    ) -> Task:
        """The task of telling two cohorts apart, on this seed's folds.

        `cohorts` is a cache, which brings its blocks of balanced aliases, or (entity,) labels.
        """
        if isinstance(cohorts, Cache):
            groups = cohorts.blocks if groups is None else groups
            cohorts = cohorts.cohorts
        return make_task(cohorts, early, late, self.seed, groups)

    def fit(self, column: np.ndarray, late: np.ndarray, masks: np.ndarray) -> "Fits":
        """One probe for each row of (fit, entity) `masks`, on (entity, hidden) `column`.

        A stack of columns, (cell, entity, hidden), is fitted at once.
        """
        from recency.probes.linear import fit  # torch is slow to import, and declarations are read

        columns = column if column.ndim == 3 else column[None]
        return fit(columns, late, masks, self.probe, self._device())

    def _device(self) -> str:
        from recency.plumbing.devices import choose_device

        return choose_device(self.device).type

    def cross_validate(self, column: np.ndarray, task: Task) -> np.ndarray:
        """Held-out scores on one column."""
        return task.held_out(self.fit(column, task.late, task.masks()).scores(column[None])[0])

    def grid(self, cache: Cache, task: Task, cells: Sequence[Cell] | None = None) -> Grid:
        """Cross-validate `task`, with inner folds, at `cells`; by default at all of them."""
        cells = list(cells or cache.cells)
        size = cache.data.sizes["entity"] * cache.data.sizes["hidden"]
        step = max(1, _TOGETHER[self._device()] // size)
        groups = [cells[start : start + step] for start in range(0, len(cells), step)]
        work = partial(_score_cells, self, cache, task)
        if self.scheduler:
            parts = map_on_cluster(self.scheduler, work, groups)
        else:
            parts = [work(group) for group in progress(groups, "probing")]
        scores, inner = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Grid(task, cells, scores, inner)


def _score_cells(
    prober: Prober, cache: Cache, task: Task, cells: list[Cell]
) -> tuple[np.ndarray, np.ndarray]:
    columns = np.stack([cache.column(cell) for cell in cells])
    scores = prober.fit(columns, task.late, task.masks(nested=True)).scores(columns)
    return np.stack(list(map(task.held_out, scores))), np.stack(
        list(map(task.inner_accuracy, scores))
    )
