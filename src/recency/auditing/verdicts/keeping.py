"""Measure what a model kept of each document, against documents that it was never trained on."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing.inputs.items import FEWEST, Items
from recency.auditing.readers.panel import Reading
from recency.evidence import intervals
from recency.evidence.intervals import Estimate

EVERY = "all"  # the covariate and the level of a table's rows about all documents
_PARTS = 20  # of the jackknife
_BINS = 10
_LISTED = 10


class Imprints:
    """Each document's imprint in each of several models, in nats a token.

    The imprint is the fall in loss from the baseline model, less the fall that a linear fit to the
    never-trained documents expects at the same baseline loss and length. It leaves out what any
    document of this kind gained.

    Args:
        baseline: The reading of the model before training.
        models: The readings of the models to measure.

    Attributes:
        values: The imprints, (document, model).
    """

    def __init__(self, baseline: Reading, models: Sequence[Reading]) -> None:
        falls, regressors = [], []
        for before, *after in zip(baseline, *models, strict=True):  # trained, then held out
            tokens = after[0].tokens
            falls.append(np.column_stack([(before.total - a.total) / tokens for a in after]))
            regressors.append(np.column_stack([before.total / tokens, np.log(tokens)]))

        def without(part: int) -> np.ndarray:
            trained, never = (np.arange(len(fall)) % _PARTS != part for fall in falls)
            fitted, known = regressors[1][never], falls[1][never]
            centre = fitted.mean(0)
            slopes = np.linalg.lstsq((fitted - centre).round(12), known - known.mean(0))[0]
            imprints = falls[0] - known.mean(0) - (regressors[0] - centre) @ slopes
            return np.where(trained[:, None], imprints, np.nan)

        # Documents are in the order of their hashes, so every twentieth is a random part.
        self.values, self._without = without(-1), list(map(without, range(_PARTS)))

    def estimate(self, statistic: Callable[[np.ndarray], float]) -> Estimate:
        """Return a statistic with an interval that covers the trained and the held-out documents.

        `statistic` gets imprints shaped like `values`, with NaN for documents that are left out.
        """

        def of(parts: np.ndarray) -> float:
            missing = np.setdiff1d(np.arange(_PARTS), parts)
            return statistic(self._without[missing[0]] if len(missing) else self.values)

        return intervals.jackknife(of, _PARTS)

    def mean(self, rows: np.ndarray) -> Estimate:
        """Return the mean imprint in the first model of the documents in an (item,) mask."""
        return self.estimate(lambda imprints: float(np.nanmean(imprints[rows, 0])))


def levels(items: Items) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield all documents and then each level of each covariate, as its two names and its mask.

    Numbers with many values are cut into thirds. A level of under ten documents is left out.
    """
    yield EVERY, EVERY, np.ones(len(items.names), bool)
    for name, values in items.covariates.items():
        column = pd.Series(values)
        if values.dtype.kind in "fiu" and column.nunique() > _BINS:
            column = pd.qcut(column, 3, duplicates="drop")
        for level, places in column.groupby(column, observed=True).indices.items():
            if FEWEST <= len(places) < len(column):
                yield name, str(level), np.isin(np.arange(len(column)), places)


def measure(items: Items, imprints: Imprints) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the metrics of the audited model's imprints, and the tables `imprint` and `kept`."""
    curve: list[dict[str, Any]] = []
    means: dict[str, dict[str, Estimate]] = {}
    for name, level, rows in levels(items):
        means.setdefault(name, {})[level] = imprints.mean(rows)
        places = pd.Series(items.times).where(rows).rank(pct=True)
        bins = np.ceil(places * np.clip(rows.sum() // (2 * FEWEST), 1, _BINS))
        for part in (np.array(bins == at) for at in np.unique(bins[rows])):
            rate = items.rates.last[part].mean() if items.rates else np.nan
            about = {"documents": part.sum(), "time": items.times[part].mean(), "lr": rate}
            curve.append({"covariate": name, "level": level, **about, **imprints.mean(part)})
    each = pd.DataFrame(
        {"imprint": imprints.values[:, 0], "time": items.times, "text": items.names}
    )
    ends = {"best": each.nlargest(_LISTED, "imprint"), "worst": each.nsmallest(_LISTED, "imprint")}
    kept = pd.concat(ends, names=["kept"]).reset_index("kept")
    metrics = {"imprint": means.pop(EVERY)[EVERY], "by": means}
    return metrics, {"imprint": pd.DataFrame(curve), "kept": kept}


def follow(
    items: Items, baseline: Reading, checkpoints: Mapping[int, Reading]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Measure how imprints change from checkpoint to checkpoint, by difference in differences.

    A document's effect at a checkpoint is its imprint there, less its imprint at the last one
    before it was first trained on. It counts as trained at the first checkpoint that has had its
    last exposure.

    Args:
        items: Documents with the steps of their exposures.
        baseline: The reading of the model before training.
        checkpoints: Readings of two or more checkpoints, by step.

    Returns:
        The metrics of retention by covariate and level, and the tables `profile` and `retention`.
    """
    steps = np.array(sorted(checkpoints))
    imprints = Imprints(baseline, [baseline, *(checkpoints[step] for step in steps)])
    before = np.searchsorted(steps, list(map(np.min, items.exposures or ())))
    done = np.searchsorted(steps, items.times) + 1  # the baseline is column 0

    def effect(values: np.ndarray, rows: np.ndarray, columns: np.ndarray | int) -> float:
        return float(np.nanmean(values[rows, columns] - values[rows, before[rows]]))

    def share(rows: np.ndarray, age: int) -> Callable[[np.ndarray], float]:
        return lambda values: (
            effect(values, rows, done[rows] + age) / effect(values, rows, done[rows])
        )

    profile, retention = [], []
    metrics: dict[str, dict[str, Any]] = {}
    for name, level, chosen in levels(items):
        about, ages = {"covariate": name, "level": level}, {}
        for at, trained in enumerate(steps, 1):
            if len(rows := np.flatnonzero(chosen & (done == at))) >= FEWEST:
                for column, measured in enumerate(steps, 1):
                    cell = imprints.estimate(lambda v, r=rows, c=column: effect(v, r, c))  # type: ignore[misc]
                    place = {"trained": trained, "measured": measured, "documents": len(rows)}
                    profile.append({**about, **place, **cell})
        for age in range(1, len(steps)):
            rows = np.flatnonzero(chosen & (done + age <= len(steps)))
            if len(rows) < FEWEST:
                break
            if imprints.estimate(lambda v, r=rows: effect(v, r, done[r]))["ci_low"] > 0:  # type: ignore[misc]
                elapsed = float((steps[done[rows] - 1 + age] - steps[done[rows] - 1]).mean())
                ages[elapsed] = share(rows, age)
                kept = {"age": elapsed, **imprints.estimate(ages[elapsed])}
                retention.append({**about, "documents": len(rows), **kept})
        if ages:
            metrics.setdefault(name, {})[level] = {
                "share": kept,
                "half_life": _half_life(imprints, ages),
            }
    tables = {"profile": pd.DataFrame(profile), "retention": pd.DataFrame(retention)}
    return metrics, {name: table for name, table in tables.items() if len(table)}


def _half_life(
    imprints: Imprints, shares: Mapping[float, Callable[[np.ndarray], float]]
) -> Estimate | None:
    """Fit an exponential to the shares kept by age; return None unless it clearly decays."""
    ages = np.array(list(shares))

    def decay(values: np.ndarray) -> float:
        kept = np.maximum([share(values) for share in shares.values()], 0.01)
        return float(-(ages @ np.log(kept)) / (ages @ ages))

    rate = imprints.estimate(decay)
    if not rate["ci_low"] > 0:
        return None
    ends = {"value": "value", "ci_low": "ci_high", "ci_high": "ci_low"}
    return {key: math.log(2) / rate[other] for key, other in ends.items()}
