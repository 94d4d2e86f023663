"""Measure what a model kept of its documents, by covariate and from checkpoint to checkpoint."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import EVERY, FEWEST, Items
from recency.auditing.running.panel import Reading
from recency.auditing.verdicts.imprints import Imprints, Pool, told_apart
from recency.evidence.intervals import Estimate

_BINS = 10
_LISTED = 10


class Level(NamedTuple):
    """Some of the documents: a covariate, one of its values, and their (item,) mask."""

    covariate: str
    level: str
    rows: np.ndarray


def first_labels(items: Items) -> pd.DataFrame:
    """Return each trained document's kept columns and any stage, as it was first trained."""
    assert items.members
    rows, labels = items.members
    if len(items.stages) > 1:
        labels = labels.assign(stage=[items.stages[place].name for place in rows["stage"]])
    return labels[items.members.first_trained].reset_index(drop=True)


def levels(items: Items) -> Iterator[Level]:
    """Yield all the documents that came after the baseline, and then each level of each covariate.

    Numbers with many values are cut into thirds. A level of under ten documents is left out.
    """
    yield Level(EVERY, EVERY, fresh := items.fresh)
    labels = first_labels(items) if items.members else pd.DataFrame()
    kept = {name: labels[name].to_numpy() for name in labels if is_grouping(labels[name])}
    for name, values in (items.covariates | kept).items():
        values = items.covariates.get(name, values)
        column = pd.Series(values)[fresh]
        if values.dtype.kind in "fiu" and column.nunique() > _BINS:
            column = pd.qcut(column, 3, duplicates="drop")
        for level, places in column.groupby(column, observed=True).groups.items():
            if FEWEST <= len(places) < len(column):
                yield Level(name, str(level), np.isin(np.arange(len(fresh)), places))


def is_controlled(
    level: Level, items: Items, baseline: Reading, model: Reading, sound: Sequence[Pool], seed: int
) -> bool:
    """Say whether the held-out documents are a control for one level of the trained ones.

    A source that gains more than the others would otherwise seem to have been kept better.
    """
    if level.rows.sum() > sum(level.rows[pool.trained].sum() for pool in sound):
        return False
    for pool in sound:
        own = level.rows[pool.trained]
        has_kinds = level.covariate in pool.labels and (pool.kinds[: len(own)][own] >= 0).all()
        settled = not own.any() or own.all() or has_kinds
        if not settled and told_apart(items, baseline, model, pool, seed, level.rows):
            return False
    return True


def measure(items: Items, imprints: Imprints, groups: Sequence[Level]) -> dict[str, pd.DataFrame]:
    """Return the tables `imprint`, of each level against time, and `kept`, of single documents."""
    curve: list[dict[str, Any]] = []
    for name, level, rows in groups:
        places = pd.Series(items.times).where(rows).rank(pct=True)
        bins = np.ceil(places * np.clip(rows.sum() // (2 * FEWEST), 1, _BINS))
        for part in (np.array(bins == at) for at in np.unique(bins[rows])):
            rate = items.rates.last[part].mean() if items.rates else np.nan
            about = {"documents": part.sum(), "time": items.times[part].mean(), "lr": rate}
            curve.append({"covariate": name, "level": level, **about, **imprints.mean(part)})
    each = pd.DataFrame(
        {"imprint": imprints.values[:, 0], "time": items.times, "text": items.names}
    )
    each = each.assign(row=each.index + 1).dropna()
    ends = {"best": each.nlargest(_LISTED, "imprint"), "worst": each.nsmallest(_LISTED, "imprint")}
    tables = {
        "imprint": pd.DataFrame(curve),
        "kept": pd.concat(ends, names=["kept"]).reset_index("kept"),
    }
    return {name: table for name, table in tables.items() if len(table)}


def follow(
    items: Items,
    baseline: Reading,
    checkpoints: Mapping[int, Reading],
    sound: Sequence[Pool],
    groups: Sequence[Level],
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Measure how imprints change from checkpoint to checkpoint, by difference in differences.

    A document's effect at a checkpoint is its imprint there, less its imprint at the last one
    before it was first trained on. It counts as trained at the first checkpoint that has had its
    last exposure.

    Args:
        items: Documents with the steps of their exposures.
        baseline: The reading of the model before training.
        checkpoints: Readings of two or more checkpoints after the baseline, by step.
        sound: The pools whose documents have an imprint.
        groups: The levels to measure.

    Returns:
        The metrics of retention by covariate and level, and the tables `profile` and `retention`.
    """
    steps = np.array(sorted(checkpoints))
    imprints = Imprints(baseline, [baseline, *(checkpoints[step] for step in steps)], sound)
    before = np.searchsorted(steps, items.starts)
    done = np.searchsorted(steps, items.times) + 1  # the baseline is column 0

    def effects(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.nanmean(values[rows, 1:] - values[rows, before[rows], None], 0)

    def effect(rows: np.ndarray, age: int, values: np.ndarray) -> np.ndarray:
        return np.nanmean(
            values[rows, done[rows] + age] - values[rows, before[rows]], keepdims=True
        )

    def shares(by_age: Mapping[int, np.ndarray], values: np.ndarray) -> np.ndarray:
        return np.hstack(
            [effect(r, age, values) / effect(r, 0, values) for age, r in by_age.items()]
        )

    profile, retention = [], []
    metrics: dict[str, dict[str, Any]] = {}
    for name, level, chosen in groups:
        about = {"covariate": name, "level": level}
        for at, trained in enumerate(steps, 1):
            if len(rows := np.flatnonzero(chosen & (done == at))) >= FEWEST:
                cells = zip(steps, imprints.estimates(partial(effects, rows)), strict=True)
                place = {**about, "trained": trained}
                profile += [{**place, "measured": s, "documents": len(rows), **c} for s, c in cells]
        old = {
            age: np.flatnonzero(chosen & (done + age <= len(steps))) for age in range(1, len(steps))
        }
        by_age = {
            age: rows
            for age, rows in old.items()
            if len(rows) >= FEWEST and imprints.estimates(partial(effect, rows, 0))[0]["ci_low"] > 0
        }
        if not by_age:
            continue
        ages = np.array(
            [(steps[done[r] - 1 + a] - steps[done[r] - 1]).mean() for a, r in by_age.items()]
        )
        *kept, decay = imprints.estimates(lambda v, b=by_age, a=ages: _with_decay(shares(b, v), a))  # type: ignore[misc]
        for rows, age, share in zip(by_age.values(), ages, kept, strict=True):
            last = {"documents": len(rows), "age": age, **share}
            retention.append({**about, **last})
        last["trained_by"] = steps[done[rows].max() - 1]
        metrics.setdefault(name, {})[level] = {"share": last, "half_life": _half_life(decay)}
    tables = {"profile": pd.DataFrame(profile), "retention": pd.DataFrame(retention)}
    return metrics, {name: table for name, table in tables.items() if len(table)}


def _with_decay(shares: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Follow the shares kept at some ages by the rate of an exponential that is fitted to them."""
    return np.append(shares, -(ages @ np.log(np.maximum(shares, 0.01))) / (ages @ ages))


def _half_life(decay: Estimate) -> Estimate | None:
    if not decay["ci_low"] > 0:
        return None
    ends = {"value": "value", "ci_low": "ci_high", "ci_high": "ci_low"}
    return {key: math.log(2) / decay[other] for key, other in ends.items()}
