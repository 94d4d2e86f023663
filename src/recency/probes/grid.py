"""Probe every cell of a cache, and choose among cells without looking at the test fold."""

from collections import Counter
from collections.abc import Callable, Sequence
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
from recency.settings.schema import Probe

if TYPE_CHECKING:
    from recency.probes.linear import Fits

KINDS = ("logistic", "difference_of_means")
# Values in the cells that are fitted together: a CPU's cache, or about 1 GB of a GPU.
_TOGETHER = {"cpu": 2**21, "cuda": 2**28}


@dataclass(frozen=True)
class Grid:
    """The held-out scores of one task at each of several cells of a cache.

    Attributes:
        task: The two cohorts that were told apart, and the folds.
        cells: The layers and tokens that were probed.
        scores: Each entity's score from the fit that left out its fold, (cell, entity).
        inner: The cross-validated accuracy among the entities outside each fold, (cell, fold). A
            fold's cell is chosen by this, and so without the fold itself.
    """

    task: Task
    cells: list[Cell]
    scores: np.ndarray
    inner: np.ndarray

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

    @property
    def fold_cells(self) -> list[Cell]:
        """For each fold, the cell that did best without it."""
        return [self.cells[index] for index in self.choices]

    def among(self, cells: Sequence[Cell]) -> "Grid":
        """Return the grid in which each fold chooses among `cells` alone."""
        places = list(map(self.cells.index, cells))
        return Grid(self.task, list(cells), self.scores[places], self.inner[places])

    def where_chosen(self, measure: Callable[[Cell], np.ndarray]) -> np.ndarray:
        """Give each entity its row of `measure(cell)`, at the cell chosen without its fold."""
        measured = {cell: measure(cell) for cell in dict.fromkeys(self.fold_cells)}
        return self.task.held_out(np.stack([measured[cell] for cell in self.fold_cells]))

    def at(self, cell: Cell) -> np.ndarray:
        """Return the held-out scores at one cell, (entity,)."""
        return self.scores[self.cells.index(cell)]

    def headline(self, tests: int = 1) -> dict[str, Any]:
        """Return the nested accuracy with its interval, and the usual cell's layer and token."""
        nested = intervals.accuracy(self.task, self.nested_scores, tests)
        return {**nested, **self.usual_cell._asdict()}

    def fixed_cell(self, cache: Cache) -> dict[str, Any] | None:
        """Return the accuracy at the paper's fixed cell, or None if the cache does not keep it."""
        cell = cache.fixed_cell
        return cell and {**intervals.accuracy(self.task, self.at(cell)), **cell._asdict()}

    def score_table(self, cache: Cache, cohorts: np.ndarray | None = None) -> pd.DataFrame:
        """Tabulate each entity's cohort and fold, that fold's cell, and its held-out score."""
        cells = pd.DataFrame(self.fold_cells).iloc[self.task.folds].reset_index(drop=True)
        labels = cache.cohorts if cohorts is None else cohorts
        entities = {"alias": cache.values("alias"), "cohort": labels, "fold": self.task.folds}
        return pd.DataFrame({**entities, **cells, "score": self.nested_scores})

    def table(self, cache: Cache) -> pd.DataFrame:
        """Tabulate every cell's accuracy. Cells before the alias are not fitted and have none."""
        accuracies = dict(zip(self.cells, map(self.task.accuracy, self.scores), strict=True))
        tokens = list(zip(cache.values("token"), cache.values("token_text"), strict=True))
        rows = [
            (layer, token, repr(str(text)), accuracies.get(Cell(layer, token)))
            for layer in cache.values("layer")
            for token, text in tokens
        ]
        return pd.DataFrame(rows, columns=["layer", "token", "token_text", "accuracy"])


@dataclass(frozen=True)
class Prober:
    """Fits probes with the settings that all of a project's studies share.

    Attributes:
        probe: The kind of probe, its penalty and its features.
        seed: The seed of the folds and of shuffled controls.
        device: Where to fit: auto, cpu or cuda.
        scheduler: The address of a Dask scheduler whose workers share out a grid, if any.
    """

    probe: Probe = Probe()
    seed: int = 0
    device: str = "auto"
    scheduler: str | None = None

    def of_kind(self, kind: str) -> "Prober":
        """Return a prober with the same settings and another of `KINDS`."""
        return replace(self, probe=self.probe.model_copy(update={"kind": kind}))

    def task(
        self, cohorts: Cache | np.ndarray, early: str, late: str, groups: np.ndarray | None = None
    ) -> Task:
        """Return the task of telling two cohorts apart, on this seed's folds.

        `cohorts` is a cache, which brings its blocks of balanced aliases, or (entity,) labels.
        """
        if isinstance(cohorts, Cache):
            groups = cohorts.blocks if groups is None else groups
            cohorts = cohorts.cohorts
        return make_task(cohorts, early, late, self.seed, groups)

    def fit(self, column: np.ndarray, late: np.ndarray, masks: np.ndarray) -> "Fits":
        """Fit several probes at once, each on its own set of training entities.

        Args:
            column: Activations, (entity, hidden), or a stack of them, (cell, entity, hidden).
            late: Whether each entity is in the later cohort, (entity,).
            masks: The entities that each probe is trained on, (fit, entity).

        Returns:
            The weights and biases, by cell and fit.
        """
        from recency.probes.linear import fit  # torch is slow to import, and declarations are read

        columns = column if column.ndim == 3 else column[None]
        return fit(columns, late, masks, self.probe, self._device())

    def _device(self) -> str:
        from recency.plumbing.devices import choose_device

        return choose_device(self.device).type

    def cross_validate(self, column: np.ndarray, task: Task) -> np.ndarray:
        """Return the held-out scores, (entity,), of `task` on one (entity, hidden) column."""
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
