"""Appendix D: does the signal survive once simple statistics no longer differ between cohorts?"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.declarations import Measurement, Study
from recency.evidence.folds import FOLDS, Task
from recency.evidence.results import Result
from recency.evidence.verdicts import FOUND, MARGIN, UNTESTED, Claim, judge
from recency.figures import style
from recency.figures.style import COLOURS, Figures, panels
from recency.measurements.arrays import Arrays
from recency.plumbing.seeds import stream
from recency.probes import confounds
from recency.probes.confounds import FEWEST_ROWS
from recency.probes.grid import Grid, Prober
from recency.studies.cells import CHOSEN, at_chosen_cell

BINS = range(3, 40, 3)
BINNINGS = ("uniform", "quantile")
_TOKENS = 10
_ESTIMATE = ("accuracy", "ci_low", "ci_high")
_FAMILIES = ("activation", "logit", "backward", "forward")  # the first two are the paper's
_NAMES = {
    "activation": confounds.ACTIVATION_STATISTICS,
    "backward": ["log-likelihood", "summed entropy"],
    "forward": ["entropy", "variety"],
}
_KEPT = 0.25  # of the training rows, by the bins that the verdict rests on
_SHOWN = ("quantile", 3)  # coarse enough to keep rows, and unlike uniform bins, never one full bin
Way = tuple[str, int]  # a binning and a number of bins
ByCell = dict[Cell, np.ndarray]  # (entity, statistic) values at each cell that some fold reads


def analyse(prober: Prober, cache: Cache, context: Arrays) -> Result:
    """Balance, match and residualise on each family of statistics.

    That is done at the last ten tokens of the fixed layer, and at the cells that the probe chooses.
    """
    fixed, task = cache.require_fixed_cell(), prober.task(cache, "D1", "D2")
    grid = prober.grid(cache, task)
    metrics: dict[str, Any] = {"layer": fixed.layer, "softmax": cache.data.attrs["softmax"]}
    sweeps, controls, spreads = [], [], []
    for token in cache.tokens[-_TOKENS:]:
        cell = Cell(fixed.layer, token)
        here, column = grid.among([cell]), cache.column(cell)
        for family in _FAMILIES if cell == fixed else _FAMILIES[:2]:
            label = {"family": family, "token": token, "token_text": repr(cache.token_texts[token])}
            values, full = _statistics(cache, context, family, cell), task.accuracy(grid.at(cell))
            sweep = _sweep(prober, column, values, task).assign(**label, full=full)
            conditions = _without_bins(prober, cache, here, {cell: values})
            sweeps.append(sweep)
            controls += [
                {**label, "condition": k, **{key: v[key] for key in _ESTIMATE}}
                for k, v in conditions.items()
                if v
            ]
            if cell == fixed:
                shown = sweep.set_index(["binning", "bins"]).loc[_SHOWN]
                metrics[family] = {
                    **conditions,
                    "alone": intervals.accuracy(task, confounds.reader_scores(values, task)),
                    "binned": _binned(prober, cache, here, {cell: values}),
                    "three_quantile_bins": {k: shown[k] for k in ("balanced", "random", "rows")},
                }
                names = _NAMES.get(family, cache.values("statistic"))
                spreads.append(_spread(names, values, task, prober.seed).assign(family=family))
    metrics["signal"] = judge(metrics["activation"]["full"]) == FOUND
    metrics[CHOSEN] = {"probe": grid.headline(), "signal": judge(grid.headline()) == FOUND}
    for family in _FAMILIES:
        by_cell = {cell: _statistics(cache, context, family, cell) for cell in grid.fold_cells}
        metrics[CHOSEN][family] = {
            **_without_bins(prober, cache, grid, by_cell),
            "binned": _binned(prober, cache, grid, by_cell),
        }
    table = pd.concat(sweeps)
    for family, part in table.groupby("family"):
        hurt = part.loc[part["shortfall_low"] > 0, "token"].nunique()
        metrics[family] |= {"tokens": part["token"].nunique(), "tokens_hurt_by_balancing": hurt}
    tables = {"sweep": table, "controls": pd.DataFrame(controls), "spread": pd.concat(spreads)}
    return Result(metrics, tables)


def _statistics(cache: Cache, context: Arrays, family: str, cell: Cell) -> np.ndarray:
    """Return one family's (entity, statistic) values. The context's are of the whole prompt."""
    if family == "activation":
        return confounds.activation_statistics(cache.column(cell))
    return cache.values("logit_stats", token=cell.token) if family == "logit" else context[family]


def _kept(
    values: np.ndarray, task: Task, binning: str, bins: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each fold's balanced training rows."""
    return [confounds.balanced_rows(values, task.late, t, bins, binning, rng) for t in task.masks()]


def _balance(
    prober: Prober, column: np.ndarray, values: np.ndarray, task: Task, ways: Sequence[Way]
) -> list[tuple[float, list[np.ndarray]]]:
    """For each way, return how many training rows it keeps, and scores from those and random rows.

    There are no scores where too few remain. Test rows are untouched. All the probes are fitted
    together, which shares the solver's preparation of the column.
    """
    sizes, masks = [], {}
    for way in ways:
        rng = stream(prober.seed, "balancing", *way)
        kept = _kept(values, task, *way, rng)
        counts = [int(mask.sum()) for mask in kept]
        sizes.append(float(np.mean(counts)))
        if min(counts) >= FEWEST_ROWS:
            masks[way] = kept + [
                confounds.random_rows(task.late, train, count, rng)
                for train, count in zip(task.masks(), counts, strict=True)
            ]
    scores = {}
    if masks:
        fits = prober.fit(column, task.late, np.concatenate(list(masks.values())))
        by_way = fits.scores(column[None]).reshape(len(masks), 2, FOLDS, -1)
        scores = {
            way: list(map(task.held_out, two)) for way, two in zip(masks, by_way, strict=True)
        }
    return [(size, scores.get(way, [])) for way, size in zip(ways, sizes, strict=True)]


def _sweep(prober: Prober, column: np.ndarray, values: np.ndarray, task: Task) -> pd.DataFrame:
    rows, ways = [], list(product(BINNINGS, BINS))
    fitted = _balance(prober, column, values, task, ways)
    for (binning, bins), (kept, scores) in zip(ways, fitted, strict=True):
        row = {"binning": binning, "bins": bins, "rows": kept}
        if scores:
            balanced, random = scores
            shortfall = intervals.advantage(task, random, balanced, len(ways))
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


def _binned(prober: Prober, cache: Cache, grid: Grid, values: ByCell) -> dict[str, Any] | None:
    """Balance on the finest quantile bins that keep a quarter of the rows, whatever they score."""
    task = grid.task

    def keeps_enough(bins: int, cell: Cell) -> bool:
        rng = stream(prober.seed, "balancing", "quantile", bins)
        return (
            np.sum(_kept(values[cell], task, "quantile", bins, rng)) >= _KEPT * task.masks().sum()
        )

    bins = max((n for n in BINS if all(keeps_enough(n, c) for c in values)), default=BINS[0])
    fits = {
        c: _balance(prober, cache.column(c), values[c], task, [("quantile", bins)])[0]
        for c in values
    }
    if not all(scores for _, scores in fits.values()):
        return None
    balanced, random = grid.where_chosen(lambda cell: np.column_stack(fits[cell][1])).T
    rows = np.mean([fits[cell][0] for cell in grid.fold_cells])
    return {**_loss(task, random, balanced, task), "bins": bins, "rows": rows}


def _without_bins(prober: Prober, cache: Cache, grid: Grid, values: ByCell) -> dict[str, Any]:
    """Match the test set on the statistics, and regress them out, at each fold's cell."""
    task, full = grid.task, grid.nested_scores
    matched = grid.where_chosen(lambda cell: confounds.matched_rows(values[cell], task))
    pairs = replace(task, used=matched) if matched.sum() >= FEWEST_ROWS else None
    residual = grid.where_chosen(
        lambda cell: confounds.residual_scores(prober, cache.column(cell), values[cell], task)
    )
    residualised = _loss(task, full, residual, task)
    costs = {
        c: confounds.cost_of_the_label(grid.at(c), values[c], task, prober.seed) for c in values
    }
    label_cost = float(np.mean([costs[cell] for cell in grid.fold_cells]))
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
        "binned": f"The probe loses little accuracy if it is fitted on entities with like {name} "
        "in both cohorts (against as many random entities)",
        "residualised": f"The probe loses little accuracy if {name} are regressed out",
        "matched": f"The probe loses little accuracy if it is tested on pairs with like {name}",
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


_CLAIMS = (
    *_claims("activation", "activation statistics", "at 8 of 10 tokens"),
    *_claims("logit", "logit statistics", "at 8 of 10 tokens"),
    *_claims("backward", "likelihoods and entropies of the prompt", UNTESTED),
    *_claims("forward", "statistics of sampled answers", UNTESTED),
)
STUDY = Study(
    question="Does the probe still work once simple statistics are the same in both cohorts?",
    needs={"cache": "d1_d2", "context": Measurement("context", "d1_d2")},
    analyse=analyse,
    claims=(
        *_CLAIMS,
        *at_chosen_cell(_CLAIMS),
        Claim(
            "With no probe, the logit statistics tell the cohorts apart",
            "logit.alone",
            paper="their histograms differ",
        ),
    ),
    leads=("activation.binned.loss", "logit.binned.loss", "logit.alone"),
    figures=figures,
    place=7,
    needs_direction=True,
)
