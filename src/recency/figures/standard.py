"""Draw a probe's standard figures: its grid, its scores and the cohorts' centroids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recency.activations.cache import Cache, Cell
from recency.figures import style
from recency.figures.style import panels, words

_PLANES = {
    "pca": ("first principal component of the centroids", "second principal component"),
    "last_minus_first": ("last centroid minus first", "top component of what is left"),
}


def projections(scores: np.ndarray, cohorts: np.ndarray, **labels: str) -> pd.DataFrame:
    """Make the table that `score_figure` draws from (entity,) scores and cohorts.

    Each keyword of `labels` becomes a column with that value in every row.
    """
    return pd.DataFrame({**labels, "cohort": cohorts, "score": scores})


def grid_size(grid: pd.DataFrame) -> tuple[float, float]:
    """Return the width and height, in inches, that `grid_panel` needs for a table."""
    return max(5, 2 + 0.38 * grid["token"].nunique()), 2 + 0.2 * grid["layer"].nunique()


def grid_panel(axes: Axes, grid: pd.DataFrame, top: float | None = None, size: float = 7) -> None:
    """Draw a heat map of a table with the columns `layer`, `token`, `token_text` and `accuracy`.

    Its colours run from chance to `top`, which is by default the highest accuracy. `size` is
    that of the numbers, in points.
    """
    table = grid.pivot(index="layer", columns="token", values="accuracy").iloc[::-1]
    top = max(0.6, top or grid["accuracy"].max())
    labelled = table.rename(columns=style.token_labels(grid))
    style.heat_map(axes, labelled, "held-out accuracy", size, vmin=0.5, vmax=top)
    if "folds" in grid:  # A dot in its corner marks each cell that some fold chose.
        chosen = grid[grid["folds"] > 0]
        x, y = table.columns.get_indexer(chosen["token"]), table.index.get_indexer(chosen["layer"])
        axes.plot(x + 0.4, y - 0.28, "o", color="w", markeredgecolor="k", markersize=4)
    style.slant(axes)
    grey = " (grey: the same for all entities)" if grid["accuracy"].isna().any() else ""
    axes.set(xlabel=f"token{grey}", ylabel="layer")


def grid_figure(grid: pd.DataFrame) -> Figure:
    """Draw `grid_panel` as a figure of its own."""
    figure, (axes,) = panels(size=grid_size(grid))
    grid_panel(axes, grid)
    axes.set_title("Probe accuracy by layer and token")
    return figure


def score_figure(table: pd.DataFrame, order: list[str] | None = None) -> Figure:
    """Draw the density of each cohort's scores.

    Args:
        table: One row for each entity, with the columns `cohort` and `score`. If it also has the
            column `probe`, each probe gets a panel.
        order: The cohorts to draw, oldest first, which sets their colours. By default all are
            drawn.
    """
    table = table if "probe" in table else table.assign(probe="Each entity's score")
    figure, all_axes = panels(1, table["probe"].nunique())
    for axes, (probe, part) in zip(all_axes, table.groupby("probe", sort=False), strict=True):
        style.densities(axes, part, words(probe), order)
    return figure


def control_panel(axes: Axes, metrics: Mapping[str, Any], **more: Mapping[str, Any]) -> None:
    """Draw the accuracies of a probe and of its controls, with their intervals.

    Args:
        axes: The panel to draw on.
        metrics: A study's metrics, with `probe` and `controls`. If they have a `token_ceiling`, it
            is drawn as a line.
        **more: Further estimates to draw, by label.
    """
    rows = {"probe": metrics["probe"], **metrics["controls"], **more}
    style.with_intervals(axes, list(map(words, rows)), pd.DataFrame(rows.values()))
    style.chance(axes)
    style.slant(axes)
    if "token_ceiling" in metrics:
        axes.axhline(ceiling := metrics["token_ceiling"], color=style.COLOURS[1], lw=1)
        beside = axes.secondary_yaxis("right")
        beside.set_ticks([ceiling], ["token\nceiling"], color=style.COLOURS[1])
    axes.set(ylabel="held-out accuracy", title="The probe, its controls and simpler readers")


def pairwise_panel(axes: Axes, pairs: pd.DataFrame, title: str) -> None:
    """Draw a heat map of a table with the columns `early`, `late` and `accuracy`."""
    table = pairs.pivot(index="early", columns="late", values="accuracy")
    style.heat_map(axes, table, "held-out accuracy", vmin=0.5, vmax=1)
    axes.set(xlabel="later cohort", ylabel="earlier cohort", title=title)


def centroid_planes(
    column: np.ndarray, cohorts: np.ndarray, order: list[str]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Project every entity's activation onto two planes that the cohorts' centroids define.

    The plane `pca` is that of the centroids' first two principal components. In the plane
    `last_minus_first`, x runs from the first centroid to the last, and y is the top principal
    component of what is left of the centroids.

    Args:
        column: The activations at one layer and token, (entity, hidden).
        cohorts: Each entity's cohort, (entity,).
        order: Three or more cohorts, oldest first.

    Returns:
        The table for `centroid_figure`, with the columns `plane`, `cohort`, `x` and `y`, and a dict
        of shares of variance. `first` and `second` are each component's share of the centroids'
        variance, and `plane_share_of_all` is the PCA plane's share of the entities'.
    """
    means = np.stack([column[cohorts == name].mean(0) for name in order])
    points, means = column - means.mean(0), means - means.mean(0)
    _, spread, axes = np.linalg.svd(means, full_matrices=False)
    along = (means[-1] - means[0]) / max(np.linalg.norm(means[-1] - means[0]), 1e-12)
    across = np.linalg.svd(means - np.outer(means @ along, along), full_matrices=False)[2][0]
    first = axes[0] if axes[0] @ along >= 0 else -axes[0]
    planes = {"pca": (first, axes[1]), "last_minus_first": (along, across)}
    table = pd.concat(
        pd.DataFrame({"plane": plane, "cohort": cohorts, "x": points @ x, "y": points @ y})
        for plane, (x, y) in planes.items()
    )
    shares = spread**2 / (spread**2).sum()
    in_plane = (points @ axes[:2].T).var(0).sum() / points.var(0).sum()
    return table, {"first": shares[0], "second": shares[1], "plane_share_of_all": in_plane}


def layer_centroids(cache: Cache, token: int, order: list[str]) -> pd.DataFrame:
    """Place the centroids of the cohorts in `order` at each layer of a cache, at one token.

    Each layer has its own plane, that of its centroids' first two principal components. The signs
    follow the layer before, and the unit is the entities' spread within cohorts, so that layers can
    be compared.

    Returns:
        A row for each layer and cohort, with `x`, `y`, and the `share` of the centroids' variance
        that lies along x.
    """
    parts: list[pd.DataFrame] = []
    for layer in cache.values("layer"):
        planes, shares = centroid_planes(cache.column(Cell(layer, token)), cache.cohorts, order)
        by_cohort = planes[planes["plane"] == "pca"].groupby("cohort")[["x", "y"]]
        unit = np.sqrt(by_cohort.var().to_numpy().mean())
        means = by_cohort.mean().loc[order] / max(unit, 1e-12)
        if parts and means["y"].to_numpy() @ parts[-1]["y"].to_numpy() < 0:
            means["y"] *= -1
        parts.append(means.reset_index().assign(layer=layer, token=token, share=shares["first"]))
    return pd.concat(parts)


def centroid_path(axes: Axes, means: pd.DataFrame) -> list[Line2D]:
    """Draw a point for each row of `x` and `y`, oldest first, and return all that was drawn.

    The table's index names the cohorts, and a line joins them in its order.
    """
    drawn = axes.plot(means["x"], means["y"], color="0.5", linewidth=0.8)
    for name, colour in style.cohort_colours(means.index, ordered=True).items():
        look: Any = {"color": colour, "label": name, "markeredgecolor": "0.5", "zorder": 3}
        drawn += axes.plot(*means.loc[name, ["x", "y"]], "o", **look)
    return drawn


def centroid_figure(table: pd.DataFrame, order: list[str]) -> Figure:
    """Draw the centroids of the cohorts in `order`, from the table of `centroid_planes`."""
    from scipy.stats import gaussian_kde

    figure, all_axes = panels(1, 2, (4.6, 4))
    for axes, (plane, (xlabel, ylabel)) in zip(all_axes, _PLANES.items(), strict=True):
        points = table[table["plane"] == plane]
        mesh = np.meshgrid(*(style.span(points[k], 0.01, 60) for k in "xy"))
        means = points.groupby("cohort")[["x", "y"]].mean().loc[order]
        centroid_path(axes, means)
        for name, colour in style.cohort_colours(order, ordered=True).items():
            cloud = points.loc[points["cohort"] == name, ["x", "y"]].to_numpy().T
            density = gaussian_kde(cloud)
            heights = density(np.reshape(mesh, (2, -1))).reshape(mesh[0].shape)
            half = [np.median(density(cloud[:, :500]))]
            axes.contour(*mesh, heights, half, colors=[colour], linewidths=0.9)
        axes.set(xlabel=xlabel, ylabel=ylabel)
    all_axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle("Centroids; each contour holds half of a cohort")
    return figure
