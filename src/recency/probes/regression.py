"""Probe a dataset for a number, such as the step at which each entity was last trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recency.activations.cache import Cache
from recency.evidence import intervals, verdicts
from recency.evidence.folds import FOLDS, make_folds
from recency.plumbing.display import card
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.probes.features import Features, as_cache, beside, labels_and_groups
from recency.probes.grid import Prober

MARGIN = 0.1  # The smallest rank correlation that is worth the name.


@dataclass(frozen=True)
class RegressionResult:
    """The held-out predictions of a ridge probe. `recency.regress` returns it.

    Attributes:
        target: The true numbers, (entity,).
        predicted: Each entity's prediction from a probe that never saw its fold, (entity,).
        folds: Each entity's fold, (entity,).
        groups: (entity,) ids of the rows that share a fold, or None.
        cache: The activations that were probed.
        prober: The seed and the device.
    """

    target: np.ndarray
    predicted: np.ndarray
    folds: np.ndarray
    groups: np.ndarray | None
    cache: Cache
    prober: Prober

    def __repr__(self) -> str:
        return f"<RegressionResult: rank correlation {verdicts.show(self.estimate)}>"

    def _repr_html_(self) -> str:
        rows = [
            ("Rank correlation with the truth (chance is 0)", verdicts.show(self.estimate)),
            ("Entities", f"{len(self.target):,}"),
        ]
        note = "Every prediction is held out, and the brackets are a 95% interval over entities."
        return card("A ridge probe for a number", rows, note)

    @property
    def estimate(self) -> intervals.Estimate:
        """Spearman's correlation of prediction and truth, as `value`, `ci_low` and `ci_high`."""
        return intervals.correlation(self.predicted, self.target, groups=self.groups)

    @property
    def scores(self) -> pd.DataFrame:
        """One row per entity, with its `alias`, `fold`, `target` and held-out `predicted` value."""
        columns = {"fold": self.folds, "target": self.target, "predicted": self.predicted}
        return pd.DataFrame({"alias": self.cache.aliases, **columns})

    def controls(self, **caches: Features) -> dict[str, dict[str, Any]]:
        """Fit the same probe on `shuffled` targets, and on each of `caches` of the same entities.

        Returns:
            By name, each control's rank correlation, the probe's paired `advantage` over it, and
            the flags `passed`, `failed` and `at_chance`.
        """
        runs = {name: (beside(self.cache, data), self.target) for name, data in caches.items()}
        shuffled = stream(self.prober.seed, "shuffled targets").permutation(self.target)
        runs["shuffled"] = self.cache, shuffled
        return {
            name: correlation_control(
                (self.predicted, self.target),
                (_predict(cache, target, self.folds, self.prober), target),
                len(runs),
                self.groups,
            )
            for name, (cache, target) in sorted(runs.items())
        }


def correlation_control(
    probe: tuple[np.ndarray, np.ndarray],
    control: tuple[np.ndarray, np.ndarray],
    tests: int,
    groups: np.ndarray | None,
) -> dict[str, Any]:
    """Judge one of `tests` controls of a regression probe.

    `probe` and `control` are each a pair of (entity,) arrays: held-out predictions, and the truth.
    """
    ours, theirs = (intervals.correlation_terms(*pair) for pair in (probe, control))
    lead = intervals.difference(ours, theirs, intervals.SCORE_INFLATION, groups)
    plain, corrected = (intervals.correlation(*control, count, groups) for count in (1, tests))
    return verdicts.control(plain, corrected, lead, 0, MARGIN)


def regress(
    data: Features,
    target: str | ArrayLike = "last_step",
    *,
    groups: ArrayLike | None = None,
    prober: Prober | None = None,
    seed: int | None = None,
    pool: str | None = None,
) -> RegressionResult:
    """Predict a number for each entity with a ridge probe, by five-fold cross-validation.

    The layer, the token and the penalty are chosen inside each training fold.

    Args:
        data: The features, in any form that `recency.probe` takes.
        target: A coordinate's name, or one number for each entity.
        groups: (entity,) ids of rows that must share a fold. By default the blocks of balanced
            aliases, or rows with one alias.
        prober: The project's settings, which a study is given. Its seed, device and pool count.
        seed: The seed of the folds, instead of the prober's.
        pool: `mean` or `concatenate`, to read all the tokens from the alias on together.
    """
    prober = (prober or Prober()).changed(seed, **({"pool": pool} if pool else {}))
    cache = as_cache(data, prober.probe.pool)
    given, units = labels_and_groups(cache, target, groups)
    if given.dtype.kind not in "fiu" or not np.isfinite(given).all() or np.ptp(given) == 0:
        raise RecencyError("The target should be finite numbers that are not all the same.")
    if isinstance(target, str) and target in ("first_step", "last_step") and (given < 0).any():
        raise RecencyError(
            f"{target} is -1 for the entities that were never trained on, and that is no step. "
            f"Select the others first: data.isel(entity=data.{target}.values >= 0)."
        )
    if len(np.unique(np.arange(len(given)) if units is None else units)) < 2 * FOLDS:
        raise RecencyError(f"A regression needs at least {2 * FOLDS} entities or groups. Add some.")
    neighbours = np.argsort(np.argsort(given, kind="stable")) // FOLDS  # every fold gets each size
    folds, numbers = make_folds(neighbours, prober.seed, units), given.astype(float)
    predicted = _predict(cache, numbers, folds, prober)
    return RegressionResult(numbers, predicted, folds, units, cache, prober)


def _predict(cache: Cache, target: np.ndarray, folds: np.ndarray, prober: Prober) -> np.ndarray:
    from recency.probes.ridge import nested_predictions  # torch is slow to import

    predicted = nested_predictions(cache, target[:, None], folds, prober.device)[:, 0]
    # A fold of large targets leaves small ones to train on. With no signal, that difference of
    # intercepts alone would give a negative correlation, so all folds get the same one.
    trained_means = np.array([target[folds != fold].mean() for fold in range(FOLDS)])
    return predicted - trained_means[folds] + target.mean()
