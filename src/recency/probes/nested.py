"""Probe any features by any labels, as the studies do."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals, verdicts
from recency.evidence.folds import shuffled
from recency.plumbing.display import card
from recency.plumbing.errors import RecencyError
from recency.probes.applied import apply_probe
from recency.probes.features import Features, as_cache, beside, labels_and_groups
from recency.probes.grid import Grid, Prober
from recency.probes.tabulating import PROBE, grid_tables
from recency.settings.schema import Probe


@dataclass(frozen=True)
class ProbeResult:
    """A nested cross-validation of every layer and token. `recency.probe` returns it.

    Attributes:
        early: The label that gets negative scores.
        late: The label that gets positive scores.
        labels: Each entity's label as text, (entity,).
        cache: The activations that were probed.
        prober: The probe's settings.
        fitted: The held-out scores at every cell.
    """

    early: str
    late: str
    labels: np.ndarray
    cache: Cache
    prober: Prober
    fitted: Grid
    _control_grids: dict[str, Grid] = field(default_factory=dict, init=False, compare=False)

    def __repr__(self) -> str:
        return f"<ProbeResult of {self.early} against {self.late}: {verdicts.show(self.estimate)}>"

    def _repr_html_(self) -> str:
        rows = [
            ("Held-out accuracy (chance is 0.5)", verdicts.show(self.estimate)),
            ("Usually chosen", f"layer {self.cell.layer}, token {self.cell.token}"),
            ("Entities", f"{self.fitted.task.used.sum():,}"),
        ]
        note = (
            "Each fold's layer and token were chosen without that fold, and the brackets are a 95% "
            "interval over entities. Run controls() before you conclude anything."
        )
        return card(f"A probe of {self.early} against {self.late}", rows, note)

    @property
    def estimate(self) -> dict[str, Any]:
        """The `accuracy` with `ci_low` and `ci_high`, and the usual `layer` and `token`."""
        return self.fitted.headline()

    @property
    def accuracy(self) -> float:
        """The balanced held-out accuracy, with each fold's cell chosen on the other folds."""
        return self.estimate["accuracy"]

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% interval over entities. It leaves out variance between seeds."""
        return self.estimate["ci_low"], self.estimate["ci_high"]

    @property
    def cell(self) -> Cell:
        """The (layer, token) chosen most often."""
        return self.fitted.usual_cell

    @property
    def grid(self) -> pd.DataFrame:
        """One row per cell: `layer`, `token`, `token_text`, `accuracy`. Its best is no result."""
        return self.fitted.table(self.cache)

    @property
    def scores(self) -> pd.DataFrame:
        """One row per entity: `alias`, `cohort`, `fold`, `layer`, `token` and held-out `score`."""
        return self.fitted.score_table(self.cache, self.labels)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables from which a report draws its clickable grid, for a study's `Result`.

        They are `grid`, `grids` and `grid_scores`, and cover every control that `controls` has run.
        """
        grids = {PROBE: self.fitted, **self._control_grids}
        explored = grid_tables(grids, self.cache, self.labels, self.early, self.late)
        return {"grid": self.grid, **explored}

    @cached_property
    def _whole(self) -> Any:
        task = self.fitted.task
        return self.prober.fit_linear(self.cache.column(self.cell), task.late, task.used[None])

    @property
    def direction(self) -> np.ndarray:
        """(hidden,) weights on raw activations at `cell`, fitted on both whole cohorts.

        `activations @ direction + bias` is positive for `late`. On the entities that it was fitted
        on that is no held-out score; `scores` has those. With `pool`, the weights are on the pooled
        activations. An MLP or a classifier of your own has no direction.
        """
        return self._whole.weights[0, 0]

    @property
    def bias(self) -> float:
        """The intercept that goes with `direction`."""
        return float(self._whole.biases[0, 0])

    def score(self, data: Features) -> np.ndarray:
        """Score other entities, or another checkpoint's cache, with this probe unchanged.

        An entity that the probe was fitted on is scored by the fit that left out its fold, so every
        score is held out. A new entity is scored by a fit on all of them. Rows without names count
        as the same entities if they are as many, and otherwise as new ones.

        Returns:
            One score for each entity of `data`, (entity,). A positive one means `late`.
        """
        other = as_cache(data, self.cache.pool)
        return apply_probe(self.prober, self.fitted, self.cache, other).scores

    def transfer(
        self,
        data: Features,
        labels: str | ArrayLike | None = None,
        early: object = None,
        late: object = None,
    ) -> dict[str, Any]:
        """Test how well the scores of `score` tell two labels of `data` apart.

        Args:
            data: Other entities, or another checkpoint's cache.
            labels: A coordinate's name, or one label for each entity. By default this probe's own
                labels if the entities are the same, and otherwise `cohort`.
            early: The label that should score lower; by default this probe's.
            late: The label that should score higher; by default this probe's.

        Returns:
            Two estimates. `auc` is the share of pairs that the direction puts in order, and is
            below 0.5 if its sign has turned. `accuracy` also keeps the probe's threshold, which
            rarely survives further training.
        """
        cache = as_cache(data, self.cache.pool)
        if labels is None:
            same = cache.names is not None and np.array_equal(cache.names, self.cache.aliases)
            labels = self.labels if same else "cohort"
        given, units = labels_and_groups(cache, labels, None)
        pair = str(self.early if early is None else early), str(self.late if late is None else late)
        task = self.prober.task(given.astype(str), *pair, units)
        applied = apply_probe(self.prober, self.fitted, self.cache, cache)
        return {"auc": applied.auc(task), "accuracy": intervals.accuracy(task, applied.scores)}

    def on(self, other: Features) -> Grid:
        """Fit new probes, with the same labels and folds, on another cache of the same entities."""
        return self.prober.grid(beside(self.cache, other), self.fitted.task)

    def controls(self, **caches: Features) -> dict[str, dict[str, Any]]:
        """Return the controls: a probe of `shuffled` labels, and a new one on each of `caches`.

        Each has its accuracy, with an interval corrected for their number, the probe's paired
        `advantage`, and the flags `passed`, `failed` and `at_chance`.
        """
        task, scores = self.fitted.task, self.fitted.nested_scores
        grids = {name: self.on(cache) for name, cache in caches.items()}
        grids["shuffled"] = self.prober.grid(self.cache, shuffled(task, self.prober.seed))
        self._control_grids.update(grids)
        return {
            name: verdicts.control(
                intervals.accuracy(grid.task, grid.nested_scores),
                intervals.accuracy(grid.task, grid.nested_scores, len(grids)),
                intervals.advantage(task, scores, grid.nested_scores, rival_task=grid.task),
            )
            for name, grid in sorted(grids.items())
        }


def probe(
    data: Features,
    labels: str | ArrayLike = "cohort",
    early: object = None,
    late: object = None,
    *,
    groups: ArrayLike | None = None,
    prober: Prober | None = None,
    seed: int | None = None,
    **settings: Any,
) -> ProbeResult:
    """Tell two labels apart by nested five-fold cross-validation over layers and tokens.

    Args:
        data: A cache's dataset or any reduction of it, or an array or a tensor of the shape
            (entity, hidden) or (entity, layer, token, hidden).
        labels: A coordinate's name, or one label for each entity.
        early: The label with negative scores. By default the first cohort, or of two labels the
            lesser. Entities with neither label are scored and never trained on.
        late: The label with positive scores; by default the last cohort, or the greater.
        groups: (entity,) ids of rows that must share a fold. By default the blocks of balanced
            aliases, or rows with one alias.
        prober: The project's settings, which a study is given.
        seed: The seed of the folds, instead of the prober's.
        **settings: `C`, `kind`, `pool`, `features` or `solver`, as under `probe` in params.yaml.
            `kind` may be a scikit-learn classifier. Without a `prober`, features are standardised.
    """
    prober = (prober or Prober(Probe(features="standardised"))).changed(seed, **settings)
    cache = as_cache(data, prober.probe.pool)
    given, units = labels_and_groups(cache, labels, groups)
    names = [str(name) for name in np.unique(given)]
    if isinstance(labels, str) and labels == "cohort" and "cohort_names" in cache.data.attrs:
        names = [name for name in cache.data.attrs["cohort_names"] if name in names]
    elif len(names) != 2 and (early is None or late is None):
        raise RecencyError(
            f"There are {len(names)} labels. Name two of them as early and late, or probe for a "
            "number with recency.regress."
        )
    pair = str(names[0] if early is None else early), str(names[-1] if late is None else late)
    grid = prober.grid(cache, prober.task(given.astype(str), *pair, units))
    return ProbeResult(*pair, given.astype(str), cache, prober, grid)
