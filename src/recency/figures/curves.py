"""Declare a panel of curves, and draw it for a figure or for a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recency.figures import style

_MOST_TICKS = 20
_LONGEST = 20  # characters of a tick's label


@dataclass(frozen=True)
class Curves:
    """One panel of estimates that are joined by lines.

    Attributes:
        title: Its heading.
        x_title: The title of its horizontal axis.
        y_title: The title of its vertical axis.
        rows: The columns `series`, `x`, `value`, `ci_low` and `ci_high`, and perhaps `dashed`. A
            series has one colour, and a solid line, a dashed one or both.
        ticks: The names of the places 0, 1 and so on, if `x` holds places.
        dated: Whether `x` holds seconds since 1970.
        reference: The height of a dotted line, such as chance.
        colours: For a light page and a dark one, the colour of each series that has a fixed one.
    """

    title: str
    x_title: str
    y_title: str
    rows: pd.DataFrame
    ticks: Sequence[str] = ()
    dated: bool = False
    reference: float | None = None
    colours: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def table(self) -> pd.DataFrame:
        """The rows with just the columns that are drawn, none of them missing."""
        columns = ["series", "dashed", "x", "value", "ci_low", "ci_high"]
        rows = self.rows.reindex(columns=columns).dropna(subset=["x", "value"])
        bounds = {name: rows[name].fillna(rows["value"]) for name in ("ci_low", "ci_high")}
        series = rows["series"].astype(object).fillna("").astype(str)
        return rows.assign(series=series, dashed=rows["dashed"].eq(True), **bounds)

    def palette(self, scheme: str = "light") -> dict[str, Any]:
        """Return each series' colour on a "light" or a "dark" page."""
        own = style.label_colours(self.table["series"], scheme == "dark")
        return {
            name: self.colours.get(scheme, {}).get(name, colour) for name, colour in own.items()
        }


def curves_panel(axes: Axes, curves: Curves) -> None:
    """Draw the curves, with no title and no legend."""
    palette, labelled = curves.palette(), set()
    for (series, dashed), part in curves.table.groupby(["series", "dashed"], sort=False):
        x = pd.to_datetime(part["x"], unit="s") if curves.dated else part["x"]
        look = {"fmt": "o--" if dashed else "o-", "color": palette[str(series)]}
        if series and series not in labelled:
            look["label"] = style.legend_label(str(series))
            labelled.add(series)
        style.with_intervals(axes, x.to_numpy(), part.astype({"value": float}), "value", **look)
    if curves.reference is not None:
        style.chance(axes, curves.reference)
    if curves.ticks:
        step = -(-len(curves.ticks) // _MOST_TICKS)
        labels = [t if len(t) <= _LONGEST else f"…{t[1 - _LONGEST :]}" for t in curves.ticks]
        axes.set_xticks(range(0, len(labels), step), labels[::step])
    if curves.ticks or curves.dated:
        style.slant(axes)
    axes.set(xlabel=curves.x_title, ylabel=curves.y_title)


def curves_figure(panels: Sequence[Curves]) -> Figure:
    """Draw panels one above the other."""
    figure, all_axes = style.panels(len(panels), 1, (6.4, 3.2))
    for axes, curves in zip(all_axes, panels, strict=True):
        curves_panel(axes, curves)
        axes.set_title(curves.title)
        style.legend_beside(axes)
    return figure
