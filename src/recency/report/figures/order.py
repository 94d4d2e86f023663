"""Figures of the studies that ask in what order cohorts lie."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from recency.report.figures import style
from recency.report.figures.style import Figures, panels, words
from recency.studies.result import Result

_PLANES = {
    "pca": ("first principal component of the centroids", "second principal component"),
    "last_minus_first": ("last centroid minus first", "top component of what is left"),
}


def grid_figure(grid: pd.DataFrame) -> Figure:
    table = grid.pivot(index="layer", columns="token", values="accuracy").iloc[::-1]
    figure, (axes,) = panels(size=(max(5, 2 + 0.4 * table.shape[1]), 2 + 0.24 * len(table)))
    top = max(0.6, grid["accuracy"].max())
    labelled = table.rename(columns=style.token_labels(grid))
    style.heat_map(axes, labelled, "held-out accuracy", vmin=0.5, vmax=top)
    style.slant(axes)
    grey = " (grey: the same for all entities)" if grid["accuracy"].isna().any() else ""
    axes.set(xlabel=f"token{grey}", ylabel="layer", title="Probe accuracy by layer and token")
    return figure


def _spreads(table: pd.DataFrame) -> Figure:
    figure, all_axes = panels(1, table["probe"].nunique())
    for axes, (probe, part) in zip(all_axes, table.groupby("probe", sort=False), strict=True):
        style.densities(axes, part, words(probe))
    return figure


def core(result: Result) -> Figures:
    metrics = result.metrics
    rows = {"probe": metrics["probe"], **metrics["controls"]}
    rows["embeddings\nreset"] = metrics["embeddings_reset"]
    figure, (left, right) = panels(1, 2)
    style.with_intervals(left, list(rows), pd.DataFrame(rows.values()))
    style.chance(left)
    left.set(ylabel="held-out accuracy", title="The probe and its controls")
    style.densities(right, result.tables["scores"], "Each entity's score")
    return {"grid": grid_figure(result.tables["grid"]), "controls": figure}


def history(result: Result) -> Figures:
    tables = result.tables
    return {"grid": grid_figure(tables["grid"]), "projections": _spreads(tables["projections"])}


def pairwise_panel(axes: Axes, pairs: pd.DataFrame, title: str) -> None:
    table = pairs.pivot(index="early", columns="late", values="accuracy")
    style.heat_map(axes, table, "held-out accuracy", vmin=0.5, vmax=1)
    axes.set(xlabel="later cohort", ylabel="earlier cohort", title=title)


def six_cohorts(result: Result) -> Figures:
    tables = result.tables
    pairs, (left, right) = panels(1, 2)
    pairwise_panel(left, tables["pairwise"], "Each pair's probe")
    transfer = tables["transfer"].pivot(index="trained_on", columns="tested_on", values="accuracy")
    style.heat_map(
        right, transfer.rename(words).rename(columns=words), "D1 vs D6", vmin=0.5, vmax=1
    )
    right.set(xlabel="prompt tested on", ylabel="prompt trained on", title="Transfer")
    cosines, (axes,) = panels(size=(7.5, 6))
    table = tables["cosines"].pivot(index="probe", columns="other", values="cosine")
    style.heat_map(axes, table, "cosine", cmap="RdBu", vmin=-1, vmax=1)
    style.slant(axes)
    axes.set(xlabel="probe", ylabel="probe", title="Cosines between the 15 probes")
    return {
        "projections": _spreads(tables["projections"]),
        "pairwise": pairs,
        "centroids": _centroids(tables["centroids"]),
        "cosines": cosines,
    }


def _centroids(table: pd.DataFrame) -> Figure:
    figure, all_axes = panels(1, 2, (4.6, 4))
    for axes, (plane, (xlabel, ylabel)) in zip(all_axes, _PLANES.items(), strict=True):
        points = table[table["plane"] == plane]
        mesh = np.meshgrid(*(style.span(points[k], 0.01, 60) for k in "xy"))
        means = points.groupby("cohort")[["x", "y"]].mean()
        axes.plot(means["x"], means["y"], color="0.4", linewidth=0.8)
        for name, colour in style.cohort_colours(points["cohort"]).items():
            own = points.loc[points["cohort"] == name, ["x", "y"]].to_numpy().T
            density = gaussian_kde(own)
            heights = density(np.reshape(mesh, (2, -1))).reshape(mesh[0].shape)
            half = [np.median(density(own[:, :500]))]
            axes.contour(*mesh, heights, half, colors=[colour], linewidths=0.9)
            axes.plot(*means.loc[name], "o", color=colour, label=name, markeredgecolor="k")
        axes.set(xlabel=xlabel, ylabel=ylabel)
    all_axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle("Centroids; each contour holds half of a cohort")
    return figure


def three_cohorts(result: Result) -> Figures:
    figures = {}
    for moment, table in result.tables["projections"].groupby("moment"):
        figure, all_axes = panels(2, 3, (3.4, 2.6))
        parts = table.groupby(["kind", "probe"], sort=False)
        ordered = sorted(parts, key=lambda item: item[0][0] != "logistic")
        for axes, ((kind, probe), part) in zip(all_axes, ordered, strict=True):
            style.densities(axes, part, f"{probe}, {words(kind)}")
        figure.suptitle(
            "After D1, D2, D3" if moment == "after_d3" else "After D1, D2; D3 never seen"
        )
        figures[str(moment)] = figure
    return figures


def reexposure(result: Result) -> Figures:
    return {"projections": _spreads(result.tables["projections"])}


def washout(result: Result) -> Figures:
    cells, epochs = result.tables["cells"], result.tables["epochs"]
    labels = style.token_labels(cells)
    figure, all_axes = panels(2, len(labels), (3.4, 2.7))
    colours = style.cohort_colours(cells["layer"].astype(str))
    for axes, (token, label) in zip(all_axes, labels.items(), strict=False):
        for layer, part in cells[cells["token"] == token].groupby("layer"):
            axes.plot(
                part["epoch"], part["accuracy"], color=colours[str(layer)], label=f"layer {layer}"
            )
        style.chance(axes)
        axes.set(title=f"token {label}", ylim=(0.44, cells["accuracy"].max() + 0.03))
    best, losses, key = all_axes[len(labels) :]
    style.with_intervals(best, epochs["epoch"].to_numpy(), epochs, fmt="o-")
    style.chance(best)
    best.set_title("Cell chosen by nested cross-validation")
    for axes in all_axes[:-1]:
        axes.set(xlabel="mixed epochs", ylabel="held-out accuracy")
    for name in ("D1", "D2"):
        losses.plot(epochs["epoch"], epochs[name], label=name)
    softmax = result.metrics["validation_loss"]["softmax"]
    losses.set(ylabel=f"loss ({softmax} softmax)", title="Validation loss")
    losses.legend()
    key.legend(*all_axes[0].get_legend_handles_labels(), loc="upper center", title="Top row")
    key.set_axis_off()
    return {"decay": figure}
