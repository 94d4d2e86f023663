"""Appendix D: does the signal survive once simple statistics no longer differ between cohorts?"""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.folds import Task
from recency.evidence.verdicts import FOUND, MARGIN, Claim, judge
from recency.figures import style
from recency.figures.style import COLOURS, Figures, panels
from recency.measurements.arrays import Arrays
from recency.plumbing.seeds import stream
from recency.probes import confounds
from recency.probes.confounds import FEWEST_ROWS
from recency.probes.grid import Prober
from recency.recipe.declarations import Measurement, Study
from recency.recipe.results import Result
from recency.recipe.statements import UNTESTED

BINS = range(3, 40, 3)
BINNINGS = ("uniform", "quantile")
_TOKENS = 10
_ESTIMATE = ("accuracy", "ci_low", "ci_high")
_CONTEXT = {"backward": ("log-likelihood", "summed entropy"), "forward": ("entropy", "variety")}
_KEPT = 0.25  # of the training rows, by the bins that the verdict rests on
_SHOWN = ("quantile", 3)  # coarse enough to keep rows, and unlike uniform bins, never one full bin


def analyse(prober: Prober, cache: Cache, context: Arrays) -> Result:
    """Balance, match and residualise on each family of statistics, at the fixed layer."""
    fixed, task = cache.require_fixed_cell(), prober.task(cache, "D1", "D2")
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
        if token == fixed.token:
            families |= {name: (_CONTEXT[name], context[name]) for name in _CONTEXT}
        for family, (names, values) in families.items():
            label = {"family": family, "token": token, "token_text": repr(cache.token_text(token))}
            sweep = _sweep(prober, column, values, task).assign(**label, full=task.accuracy(full))
            conditions = _without_bins(prober, column, values, task, full)
            sweeps.append(sweep)
            controls += [
                {**label, "condition": k, **{key: v[key] for key in _ESTIMATE}}
                for k, v in conditions.items()
                if v
            ]
            if token == fixed.token:
                shown = sweep.set_index(["binning", "bins"]).loc[_SHOWN]
                coarse = {key: shown[key] for key in ("balanced", "random")}
                metrics[family] = {
                    **conditions,
                    "binned": _binned(prober, column, values, task, sweep),
                    "three_quantile_bins": {**coarse, "rows": shown["rows"]},
                }
                spreads.append(_spread(names, values, task, prober.seed).assign(family=family))
    metrics["signal"] = judge(metrics["activation"]["full"]) == FOUND
    table = pd.concat(sweeps)
    for family, part in table.groupby("family"):
        hurt = part.loc[part["shortfall_low"] > 0, "token"].nunique()
        metrics[family] |= {"tokens": part["token"].nunique(), "tokens_hurt_by_balancing": hurt}
    tables = {"sweep": table, "controls": pd.DataFrame(controls), "spread": pd.concat(spreads)}
    return Result(metrics, tables)


def _balance(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task, binning: str, bins: int
) -> tuple[float, list[np.ndarray]]:
    """Return how many training rows balancing keeps, and scores from those and from random rows.

    There are no scores where too few remain. Test rows are untouched.
    """
    rng, trains = stream(prober.seed, "balancing", binning, bins), task.masks()
    kept = [confounds.balanced_rows(values, task.late, t, bins, binning, rng) for t in trains]
    sizes = [int(mask.sum()) for mask in kept]
    if min(sizes) < FEWEST_ROWS:
        return float(np.mean(sizes)), []
    chance = [
        confounds.random_rows(task.late, train, size, rng)
        for train, size in zip(trains, sizes, strict=True)
    ]
    scores = prober.fit(column, task.late, np.stack(kept + chance)).scores(column[None])[0]
    return float(np.mean(sizes)), [task.held_out(half) for half in np.split(scores, 2)]


def _sweep(prober: Prober, column: np.ndarray, values: np.ndarray, task: Task) -> pd.DataFrame:
    rows = []
    for binning, bins in product(BINNINGS, BINS):
        kept, scores = _balance(prober, column, values, task, binning, bins)
        row = {"binning": binning, "bins": bins, "rows": kept}
        if scores:
            balanced, random = scores
            shortfall = intervals.advantage(task, random, balanced, len(BINNINGS) * len(BINS))
            row |= {"balanced": task.accuracy(balanced), "random": task.accuracy(random)}
            row["shortfall_low"] = shortfall["ci_low"]
        rows.append(row)
    columns = ["binning", "bins", "rows", "balanced", "random", "shortfall_low"]
    return pd.DataFrame(rows, columns=columns)


def _loss(task: Task, before: np.ndarray, after: np.ndarray, rows: Task) -> dict[str, Any]:
    """Return the paired loss of accuracy, and its limit: 5 points, or half of the signal."""
    tolerated = min(MARGIN, (task.accuracy(before) - 0.5) / 2)
    loss = intervals.advantage(task, before, after, rival_task=rows)
    return {**intervals.accuracy(rows, after), "loss": loss, "tolerated_loss": tolerated}


def _binned(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task, sweep: pd.DataFrame
) -> dict[str, Any] | None:
    """Balance on the finest quantile bins that keep a quarter of the rows, whatever they score."""
    enough = sweep["rows"] >= _KEPT * task.masks().sum(1).mean()
    bins = int(max(sweep.loc[enough & (sweep["binning"] == "quantile"), "bins"], default=BINS[0]))
    kept, scores = _balance(prober, column, values, task, "quantile", bins)
    return (
        {**_loss(task, scores[1], scores[0], task), "bins": bins, "rows": kept} if scores else None
    )


def _without_bins(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task, full: np.ndarray
) -> dict[str, Any]:
    pairs = confounds.matched_task(values, task)
    residual = confounds.residual_scores(prober, column, values, task)
    residualised = _loss(task, full, residual, task)
    label_cost = confounds.cost_of_the_label(full, values, task, prober.seed)
    estimate = intervals.accuracy(task, full)
    # Where the label alone costs more than is tolerated, the claim fails whatever the probe reads.
    testable = judge(estimate) == FOUND and label_cost < residualised["tolerated_loss"]
    return {
        "full": estimate,
        "matched": pairs and {**_loss(task, full, full, pairs), "rows": pairs.used.sum()},
        "residualised": {**residualised, "cost_of_the_label": label_cost, "testable": testable},
    }


def _spread(names: Any, values: np.ndarray, task: Task, seed: int) -> pd.DataFrame:
    """Tabulate Figure 11's histograms: each statistic by cohort, before and after balancing."""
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


def figures(result: Result) -> Figures:
    """Draw the controls by token, the sweeps over bins, and the statistics' histograms."""
    controls = result.tables["controls"]
    labels = style.token_labels(controls)
    figure, all_axes = panels(2, 2, (4.8, 3.2), sharey=True)
    for axes, (family, part) in zip(all_axes, controls.groupby("family"), strict=True):
        for number, condition in enumerate(("full", "matched", "residualised")):
            chosen = part[part["condition"] == condition]
            x = labels.index.get_indexer(chosen["token"]) + 0.2 * (number - 1)
            style.with_intervals(axes, x, chosen, label=condition, fmt="os^"[number])
        axes.set_xticks(range(len(labels)), list(labels))
        axes.set(xlabel="token", ylabel="held-out accuracy", title=f"{family} statistics")
        style.slant(axes)
        style.chance(axes)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    sweeps = {
        f"bins_{k}": _sweep_figure(part, str(k))
        for k, part in result.tables["sweep"].groupby("family")
    }
    return {"without_bins": figure, **sweeps, "spread": _spread_figure(result.tables["spread"])}


def _sweep_figure(table: pd.DataFrame, family: str) -> Figure:
    labels = style.token_labels(table)
    figure, all_axes = panels(-(-len(labels) // 5), 5, (2.2, 2.2), sharey=True)
    for axes, (token, label) in zip(all_axes, labels.items(), strict=False):
        chosen = table[table["token"] == token]
        for colour, (binning, part) in zip(COLOURS, chosen.groupby("binning"), strict=False):
            for rows, look in (("balanced", "o-"), ("random", "x--")):
                axes.plot(
                    part["bins"], part[rows], look, color=colour, ms=3, label=f"{rows}, {binning}"
                )
        axes.axhline(chosen["full"].iloc[0], color="k", linewidth=1, label="full")
        style.chance(axes)
        axes.set(title=label, xlabel="bins", xlim=(1, 41))
    for axes in all_axes[len(labels) :]:
        axes.set_axis_off()
    figure.supylabel("held-out accuracy", size=9)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"Training rows balanced on {family} statistics (no point: too few rows)")
    return figure


def _spread_figure(table: pd.DataFrame) -> Figure:
    parts = table.groupby(["family", "statistic"], sort=False)
    figure, all_axes = panels(4, 5, (2.2, 1.9))
    for axes, ((family, name), part) in zip(all_axes, parts, strict=False):
        for (cohort, rows), chosen in part.groupby(["cohort", "rows"]):
            look: Any = {"color": COLOURS[cohort == "D2"], "ls": "-" if rows == "all" else "--"}
            axes.plot(
                chosen["value"], chosen["share"], lw=1, label=f"{cohort}, {rows} rows", **look
            )
        axes.set_xlabel(f"{family} {name}")
        axes.locator_params(nbins=3)
    for axes in all_axes[len(parts) :]:
        axes.set_axis_off()
    all_axes[-1].legend(*all_axes[0].get_legend_handles_labels(), loc="center")
    figure.supylabel("share of entities", size=9)
    figure.suptitle("Last token, before and after balancing on three quantile bins")
    return figure


def _claims(family: str, name: str, paper: str) -> list[Claim]:
    conditions = {
        "binned": f"Balancing on {name} costs little (accuracy lost beside a random subset)",
        "residualised": f"Regressing out {name} costs little (accuracy lost)",
        "matched": f"Matching the test set on {name} costs little (accuracy lost)",
    }
    return [
        Claim(
            text,
            f"{family}.{key}.loss",
            "below",
            f"{family}.{key}.tolerated_loss",
            margin=0,
            applies=f"{family}.{key}.testable" if key == "residualised" else "signal",
            paper=paper if key == "binned" else UNTESTED,
        )
        for key, text in conditions.items()
    ]


STUDY = Study(
    question="Does the signal survive balancing simple statistics?",
    needs={"cache": "d1_d2", "context": Measurement("context", "d1_d2")},
    analyse=analyse,
    claims=(
        *_claims("activation", "activation statistics", "at 8 of 10 tokens"),
        *_claims("logit", "logit statistics", "at 8 of 10 tokens"),
        *_claims("backward", "the preceding tokens' likelihood and entropy", UNTESTED),
        *_claims("forward", "continuations' entropy and variety", UNTESTED),
    ),
    figures=figures,
    place=7,
)
