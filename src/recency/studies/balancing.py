"""Appendix D: does the signal survive once simple statistics no longer differ between cohorts?"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.probes import confounds, intervals
from recency.probes.grid import Prober
from recency.probes.splits import Task
from recency.seeds import stream
from recency.studies.result import Result

BINS = range(3, 40, 3)
BINNINGS = ("uniform", "quantile")
FEWEST_ROWS = 40
_TOKENS = 10
_SHOWN = ("quantile", 3)  # coarse enough to keep rows, and unlike uniform bins, never one full bin


def run(prober: Prober, cache: Cache) -> Result:
    fixed, task = cache.require_fixed_cell(), prober.task(cache.cohorts, "D1", "D2")
    metrics: dict[str, Any] = {"layer": fixed.layer, "softmax": cache.data.attrs["softmax"]}
    sweeps, controls, spreads = [], [], []
    for token in cache.tokens[-_TOKENS:]:
        column = cache.column(Cell(fixed.layer, token))
        full = prober.cross_validate(column, task)
        families = {
            "activation": (
                confounds.ACTIVATION_STATISTICS,
                confounds.activation_statistics(column),
            ),
            "logit": (cache.values("statistic"), cache.values("logit_stats", token=token)),
        }
        for family, (names, values) in families.items():
            label = {"family": family, "token": token, "token_text": repr(cache.token_text(token))}
            sweep = _sweep(prober, column, values, task).assign(**label, full=task.accuracy(full))
            found = _without_bins(prober, column, values, task, full)
            sweeps.append(sweep)
            controls += [{**label, "condition": k, **v} for k, v in found.items() if v]
            if token == fixed.token:
                shown = sweep.set_index(["binning", "bins"]).loc[_SHOWN]
                coarse = {key: shown[key] for key in ("balanced", "random")}
                metrics[family] = {
                    **found,
                    "three_quantile_bins": {**coarse, "rows": shown["rows"]},
                }
                spreads.append(_spread(names, values, task, prober.seed).assign(family=family))
    table = pd.concat(sweeps)
    for family, part in table.groupby("family"):
        hurt = part.loc[part["shortfall_low"] > 0, "token"].nunique()
        metrics[family] |= {"tokens": part["token"].nunique(), "tokens_hurt_by_balancing": hurt}
    tables = {"sweep": table, "controls": pd.DataFrame(controls), "spread": pd.concat(spreads)}
    return Result(metrics, tables)


def _sweep(prober: Prober, column: np.ndarray, values: np.ndarray, task: Task) -> pd.DataFrame:
    """Balanced against random training rows; NaN where too few remain. Test rows are untouched."""
    rows, trains = [], task.masks()
    for binning, bins in product(BINNINGS, BINS):
        rng = stream(prober.seed, "balancing", binning, bins)
        kept = [confounds.balanced_rows(values, task.late, t, bins, binning, rng) for t in trains]
        sizes = [int(mask.sum()) for mask in kept]
        row = {"binning": binning, "bins": bins, "rows": float(np.mean(sizes))}
        if min(sizes) >= FEWEST_ROWS:
            chance = [
                confounds.random_rows(task.late, train, size, rng)
                for train, size in zip(trains, sizes, strict=True)
            ]
            scores = prober.fit(column, task.late, np.stack(kept + chance)).scores(column[None])[0]
            balanced, random = (task.held_out(half) for half in np.split(scores, 2))
            shortfall = intervals.advantage(task, random, balanced, len(BINNINGS) * len(BINS))
            row |= {"balanced": task.accuracy(balanced), "random": task.accuracy(random)}
            row["shortfall_low"] = shortfall["ci_low"]
        rows.append(row)
    columns = ["binning", "bins", "rows", "balanced", "random", "shortfall_low"]
    return pd.DataFrame(rows, columns=columns)


def _without_bins(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task, full: np.ndarray
) -> dict[str, Any]:
    pairs = confounds.matched_rows(values, task)
    matched = None
    if pairs.sum() >= FEWEST_ROWS:
        matched = {**intervals.accuracy(replace(task, used=pairs), full), "rows": pairs.sum()}
    residual = confounds.residual_scores(prober, column, values, task)
    return {
        "full": intervals.accuracy(task, full),
        "matched": matched,
        "residualised": intervals.accuracy(task, residual),
    }


def _spread(names: Any, values: np.ndarray, task: Task, seed: int) -> pd.DataFrame:
    """Figure 11's histograms: each statistic in each cohort, before and after balancing."""
    binning, bins = _SHOWN
    kept = confounds.balanced_rows(
        values, task.late, task.used, bins, binning, stream(seed, "shown")
    )
    parts = []
    for name, value in zip(names, values.T, strict=True):
        edges = np.linspace(np.quantile(value, 0.002), np.quantile(value, 0.998), 25)
        for (cohort, side), (rows, mask) in product(
            (("D1", ~task.late), ("D2", task.late)), (("all", task.used), ("balanced", kept))
        ):
            share = np.histogram(value[side & mask], edges)[0] / max(1, (side & mask).sum())
            label = {"statistic": name, "cohort": cohort, "rows": rows}
            parts.append(
                pd.DataFrame({**label, "value": (edges[1:] + edges[:-1]) / 2, "share": share})
            )
    return pd.concat(parts)
