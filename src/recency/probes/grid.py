"""Probe every cell of a cache, and choose among cells without looking at the test fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import FOLDS, Task, make_task
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.probes.cluster import map_on_cluster
from recency.settings.schema import Probe

if TYPE_CHECKING:
    from recency.probes.classifiers import Classifiers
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
            fold's cell is chosen by this, and so without the fold itself. One cell alone gets 0.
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
        entities = {"alias": cache.aliases, "cohort": labels, "fold": self.task.folds}
        return pd.DataFrame({**entities, **cells, "score": self.nested_scores})

    def table(self, cache: Cache) -> pd.DataFrame:
        """Tabulate every cell's accuracy. Cells before the alias are not fitted and have none."""
        accuracies = dict(zip(self.cells, map(self.task.accuracy, self.scores), strict=True))
        rows = [
            (layer, token, repr(str(text)), accuracies.get(Cell(layer, token)))
            for layer in cache.layers
            for token, text in cache.token_texts.items()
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
        classifier: A scikit-learn classifier to fit instead of `probe.kind`.
    """

    probe: Probe = Probe()
    seed: int = 0
    device: str = "auto"
    scheduler: str | None = None
    classifier: Any = None

    def changed(self, seed: int | None = None, **settings: Any) -> "Prober":
        """Return a prober with another seed, or other values for some keys of `probe`.

        `kind` may also be a scikit-learn classifier.
        """
        classifier = None if "kind" in settings else self.classifier
        if not isinstance(settings.get("kind", ""), str):
            from sklearn.base import BaseEstimator, is_classifier

            classifier = settings.pop("kind")
            if not (isinstance(classifier, BaseEstimator) and is_classifier(classifier)):
                raise RecencyError("kind should be a name, or a classifier such as SVC().")
        try:
            probe = Probe.model_validate({**self.probe.model_dump(), **settings})
        except ValidationError as error:
            problem = error.errors()[0]
            raise RecencyError(f"The setting {problem['loc'][0]}: {problem['msg']}.") from None
        seed = self.seed if seed is None else seed
        return replace(self, probe=probe, seed=seed, classifier=classifier)

    @property
    def is_linear(self) -> bool:
        """Whether the probe is one of `KINDS`, which have a direction."""
        return self.classifier is None and self.probe.kind in KINDS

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

    def fit(self, column: np.ndarray, late: np.ndarray, masks: np.ndarray) -> "Fits | Classifiers":
        """Fit several probes at once, each on its own set of training entities.

        Args:
            column: Activations, (entity, hidden), or a stack of them, (cell, entity, hidden).
            late: Whether each entity is in the later cohort, (entity,).
            masks: The entities that each probe is trained on, (fit, entity).

        Returns:
            The fitted probes, by cell and fit.
        """
        if self.is_linear:
            return self.fit_linear(column, late, masks)
        from recency.probes.classifiers import fit, mlp

        is_mlp = self.classifier is None
        kind = mlp(masks.sum(1).min()) if is_mlp else self.classifier
        scale = is_mlp or self.probe.features == "standardised"
        return fit(
            column if column.ndim == 3 else column[None], late, masks, kind, scale, self.seed
        )

    def fit_linear(self, column: np.ndarray, late: np.ndarray, masks: np.ndarray) -> "Fits":
        """Do as `fit` does, for a caller that needs the probes' weights and biases."""
        from recency.probes.linear import fit  # torch is slow to import, and declarations are read

        if not self.is_linear:
            raise RecencyError(f"Only a probe of the kind {' or '.join(KINDS)} has a direction.")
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
        size = cache.data.sizes["entity"] * cache.width
        step = max(1, _TOGETHER[self._device()] // size) if self.is_linear else 1
        groups = [cells[start : start + step] for start in range(0, len(cells), step)]
        work = partial(_score_cells, self, cache, task, len(cells) > 1)
        if self.scheduler:
            parts = map_on_cluster(self.scheduler, work, groups)
        else:
            parts = [work(group) for group in progress(groups, "probing")]
        scores, inner = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Grid(task, cells, scores, inner)


def _score_cells(
    prober: Prober, cache: Cache, task: Task, choosing: bool, cells: list[Cell]
) -> tuple[np.ndarray, np.ndarray]:
    columns = np.stack([cache.column(cell) for cell in cells])
    scores = prober.fit(columns, task.late, task.masks(nested=choosing)).scores(columns)
    inner = [task.inner_accuracy(part) if choosing else np.zeros(FOLDS) for part in scores]
    return np.stack(list(map(task.held_out, scores))), np.stack(inner)
