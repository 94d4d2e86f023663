"""Figures of the studies that test simple explanations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from recency.report.figures import style
from recency.report.figures.style import COLOURS, Figures, panels
from recency.studies.result import Result


def statistics(result: Result) -> Figures:
    norms, cosines, variance = (result.tables[k] for k in ("norms", "cosines", "variance"))
    labels = list(style.token_labels(norms))
    figure, (size, angle, scree, plane) = panels(2, 2)
    size.errorbar(labels, norms["percent"], norms["percent_half_width"], fmt="o", capsize=2)
    style.chance(size, 0)
    size.set(xlabel="token", ylabel="D1 minus D2, % of D2", title="Mean norm")
    kinds = {"within_d1": "within D1", "within_d2": "within D2", "between": "between"}
    for (key, label), marker in zip(kinds.items(), "o^x", strict=True):
        angle.plot(labels, cosines[key], marker, label=label, fillstyle="none")
    angle.set(xlabel="token", ylabel="mean cosine", title="Directions")
    angle.legend()
    for axes in (size, angle):
        style.slant(axes)
    scree.bar(variance["component"], 100 * variance["share"])
    scree.set(xlabel="principal component", ylabel="% of variance", title="Last token")
    for name, part in result.tables["plane"].groupby("cohort"):
        plane.scatter(part["x"], part["y"], 4, alpha=0.4, label=name, linewidths=0, rasterized=True)
    plane.set(xlabel="first component", ylabel="second component", title="Last token")
    plane.legend(markerscale=3)
    figure.suptitle(f"Layer {result.metrics['layer']}")
    return {"statistics": figure}


def balancing(result: Result) -> Figures:
    controls = result.tables["controls"]
    labels = style.token_labels(controls)
    figure, all_axes = panels(1, 2, (4.8, 3.6), sharey=True)
    for axes, (family, part) in zip(all_axes, controls.groupby("family"), strict=True):
        for number, condition in enumerate(("full", "matched", "residualised")):
            own = part[part["condition"] == condition]
            x = labels.index.get_indexer(own["token"]) + 0.2 * (number - 1)
            style.with_intervals(axes, x, own, label=condition, fmt="os^"[number])
        axes.set_xticks(range(len(labels)), list(labels))
        axes.set(xlabel="token", ylabel="held-out accuracy", title=f"{family} statistics")
        style.slant(axes)
        style.chance(axes)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    sweeps = {
        f"bins_{k}": _sweep(part, str(k)) for k, part in result.tables["sweep"].groupby("family")
    }
    return {"without_bins": figure, **sweeps, "spread": _spread(result.tables["spread"])}


def _sweep(table: pd.DataFrame, family: str) -> Figure:
    labels = style.token_labels(table)
    figure, all_axes = panels(-(-len(labels) // 5), 5, (2.2, 2.2), sharey=True)
    for axes, (token, label) in zip(all_axes, labels.items(), strict=False):
        own = table[table["token"] == token]
        for colour, (binning, part) in zip(COLOURS, own.groupby("binning"), strict=False):
            for rows, look in (("balanced", "o-"), ("random", "x--")):
                axes.plot(
                    part["bins"], part[rows], look, color=colour, ms=3, label=f"{rows}, {binning}"
                )
        axes.axhline(own["full"].iloc[0], color="k", linewidth=1, label="full")
        style.chance(axes)
        axes.set(title=label, xlabel="bins", xlim=(1, 41))
    for axes in all_axes[len(labels) :]:
        axes.set_axis_off()
    figure.supylabel("held-out accuracy", size=9)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"Training rows balanced on {family} statistics (no point: too few rows)")
    return figure


def _spread(table: pd.DataFrame) -> Figure:
    parts = table.groupby(["family", "statistic"], sort=False)
    figure, all_axes = panels(3, 5, (2.2, 1.9))
    for axes, ((family, name), part) in zip(all_axes, parts, strict=False):
        for (cohort, rows), own in part.groupby(["cohort", "rows"]):
            look: Any = {"color": COLOURS[cohort == "D2"], "ls": "-" if rows == "all" else "--"}
            axes.plot(own["value"], own["share"], lw=1, label=f"{cohort}, {rows} rows", **look)
        axes.set_xlabel(f"{family} {name}")
        axes.locator_params(nbins=3)
    for axes in all_axes[len(parts) :]:
        axes.set_axis_off()
    all_axes[-1].legend(*all_axes[0].get_legend_handles_labels(), loc="center")
    figure.supylabel("share of entities", size=9)
    figure.suptitle("Last token, before and after balancing on three quantile bins")
    return figure


def datapoints(result: Result) -> Figures:
    table = result.tables["questions"]
    questions = pd.Index(table["question"].unique())
    figure, (axes,) = panels(size=(6, 3.4))
    for number, (moment, part) in enumerate(table.groupby("moment", sort=False)):
        x = np.arange(len(part)) + 0.2 * number - 0.1
        style.with_intervals(axes, x, part, label=style.words(moment), fmt="os"[number])
    axes.set_xticks(range(len(questions)), list(questions))
    axes.set(xlabel="question", ylabel="held-out accuracy", title="Dating exact training samples")
    style.chance(axes)
    axes.legend()
    return {"questions": figure}


def vision(result: Result) -> Figures:
    table = result.tables["layers"]
    figure, (axes,) = panels(size=(5.5, 3.4))
    style.with_intervals(axes, table["layer"].to_numpy(), table, label="held-out classes")
    axes.plot(table["layer"], table["training_accuracy"], "s--", ms=4, label="training classes")
    axes.set(xlabel="block", ylabel="probe accuracy", title="ResNet-26: early or late class?")
    style.chance(axes)
    axes.legend()
    return {"layers": figure}
