"""Draw the standard figures of a `ProbeResult`, for notebooks and users' studies."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from recency.figures import standard, style
from recency.plumbing.errors import RecencyError
from recency.probes.nested import ProbeResult


def plot_grid(result: ProbeResult | pd.DataFrame) -> Figure:
    """Draw held-out accuracy by layer and token, from a probe's result or its `grid` table."""
    with style.styled():
        return standard.grid_figure(result.grid if isinstance(result, ProbeResult) else result)


def plot_scores(
    result: ProbeResult | pd.DataFrame, order: Sequence[object] | None = None
) -> Figure:
    """Draw the density of each label's held-out scores.

    Args:
        result: What `recency.probe` returned, or its `scores` table.
        order: The labels to draw, oldest first. By default all are drawn, in numerical order.
    """
    table = result.scores if isinstance(result, ProbeResult) else result
    with style.styled():
        return standard.score_figure(table, _known(order, table["cohort"]) if order else None)


def plot_centroids(result: ProbeResult, order: Sequence[object] | None = None) -> Figure:
    """Draw each label's mean activation at the probe's chosen layer and token, in two planes.

    Args:
        result: What `recency.probe` returned.
        order: Three or more labels to draw, oldest first. By default all are drawn, in numerical
            order.
    """
    names = _known(order or list(style.cohort_colours(result.labels)), pd.Series(result.labels))
    if len(names) < 3:
        raise RecencyError("Centroids need three or more labels. For two, use plot_scores.")
    table, _ = standard.centroid_planes(result.cache.column(result.cell), result.labels, names)
    with style.styled():
        return standard.centroid_figure(table, names)


def _known(order: Sequence[object], labels: pd.Series) -> list[str]:
    names, present = [str(name) for name in order], set(labels.astype(str))
    if unknown := [name for name in names if name not in present]:
        raise RecencyError(f"No entity has the label {unknown[0]}. Leave it out of order.")
    return names
