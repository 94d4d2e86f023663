"""Set the look of all figures, and draw the parts of panels that several of them share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from io import BytesIO
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

Figures = dict[str, Figure]
# Okabe and Ito's palette, which stays distinct under the common colour blindnesses.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
NEVER_SEEN = "never seen"
EMPTY = "#e6e6e6"  # the colour of a heat map's cells that have no value
_LEGEND_ROWS = 14
_STYLE: Any = {
    "text.parse_math": False,  # a token may hold $
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


class _ShownFigure(Figure):
    """A figure that Jupyter shows as a picture, even where pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        with styled():
            self.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()


def styled() -> AbstractContextManager[None]:
    """Return a context manager inside which new figures have the project's look."""
    return matplotlib.rc_context(_STYLE)


def save_figures(draw: Callable[[], Mapping[str, Figure]], folder: Path) -> None:
    """Write each figure that `draw` returns into `folder`, as PNG and PDF."""
    folder.mkdir(parents=True, exist_ok=True)
    with styled():
        for name, figure in draw().items():
            _spell_out(figure)
            figure.savefig(folder / f"{name}.png", dpi=150)
            figure.set_layout_engine("none")  # laying it out again costs more than drawing it
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})


@cache
def _font_with(character: str) -> str | None:
    """Name an installed font that has a character, and the default one if that does."""
    default = get_font(findfont(FontProperties()))
    if character == "\n" or default.get_char_index(ord(character)):
        return default.family_name
    fonts = (font for font in fontManager.ttflist if "last resort" not in font.name.lower())
    return next((f.name for f in fonts if get_font(f.fname).get_char_index(ord(character))), None)


def _spell_out(figure: Figure) -> None:
    """Find a font for each character, or write its code, which unlike a box tells labels apart."""

    def spelt(text: str) -> str:
        return "".join(c if _font_with(c) else ascii(c)[1:-1] for c in text)

    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):  # ticks take their text anew from a formatter
            labels = [label.get_text() for label in axis.get_ticklabels()]
            if labels != list(map(spelt, labels)):
                axis.set_ticks(axis.get_ticklocs(), list(map(spelt, labels)))
    for text in figure.findobj(Text):
        text.set_text(spelt(text.get_text()))
        fonts = list(dict.fromkeys(filter(None, map(_font_with, f"a{text.get_text()}"))))
        if len(fonts) > 1:
            text.set_fontfamily(fonts)


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.2), **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of panels, and return it with their axes listed row by row.

    `size` is one panel's width and height in inches, and `shared` goes to `Figure.subplots`.
    """
    figure = _ShownFigure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def words(name: object) -> str:
    """Turn a key into a label by replacing its underscores with spaces."""
    return str(name).replace("_", " ")


def cohort_colours(
    names: Iterable[str], ordered: bool = False, dark: bool = False
) -> dict[str, Any]:
    """Choose a colour for each cohort, with grey for those that are marked as never seen.

    With `ordered`, `names` are taken to run from oldest to newest. Otherwise they are sorted so
    that D2 comes before D10. With `dark`, the colours are light enough for a dark background.
    """
    given = list(dict.fromkeys(names))
    given = given if ordered else sorted(given, key=lambda name: (len(name), name))
    seen = [name for name in given if NEVER_SEEN not in name]
    first, last = (0.3, 1.0) if dark else (0.0, 0.9)
    ramp = matplotlib.colormaps["viridis"](np.linspace(first, last, len(seen)))
    few = (COLOURS[5 if dark else 0], *COLOURS[1:3])
    greys = {name: "0.6" for name in given if name not in seen}
    return greys | dict(zip(seen, few if len(seen) <= len(few) else ramp, strict=False))


def label_colours(names: Iterable[str], dark: bool = False) -> dict[str, Any]:
    """Give labels with no order, such as sources, a colour each. Past 26, colours come again."""
    first = (COLOURS[5], *COLOURS[1:5], COLOURS[0]) if dark else COLOURS[:6]
    pairs = matplotlib.colormaps["tab20b"](range(20))
    more = [pairs[4 * (at % 5) + (at // 5 + 2 * dark) % 4] for at in range(20)]
    return dict(zip(dict.fromkeys(names), cycle([*first, *more])))


def legend_label(text: str) -> str:
    """Keep a user's label in a legend, from which matplotlib drops any that begins with `_`."""
    return f" {text}" if text.startswith("_") else text


def mark_unseen(cohorts: np.ndarray, unseen: Sequence[str]) -> np.ndarray:
    """Add "(never seen)" to the (entity,) labels that are in `unseen`, so they are drawn grey."""
    return np.array([f"{name} ({NEVER_SEEN})" if name in unseen else name for name in cohorts])


def chance(axes: Axes, level: float = 0.5) -> None:
    """Draw a dotted horizontal line at the level that chance would give."""
    axes.axhline(level, color="0.5", linewidth=0.8, linestyle=":")


def heat_map(axes: Axes, table: pd.DataFrame, label: str, size: float = 7, **colours: Any) -> None:
    """Draw a table as a heat map with empty cells in grey, and print the values if they are few.

    `label` names the colour bar, and `size` is that of the values, in points. `colours`, such as
    `vmin` or `cmap`, go to `pcolormesh`.
    """
    values = table.to_numpy(float)
    axes.set_facecolor(EMPTY)
    rows, columns = (np.arange(count + 1) - 0.5 for count in values.shape)
    colours = {"cmap": "viridis", "edgecolors": "face", "linewidth": 0.2, **colours}
    image = axes.pcolormesh(columns, rows, values, **colours)
    axes.invert_yaxis()
    axes.set_xticks(range(table.shape[1]), list(map(str, table.columns)))
    axes.set_yticks(range(table.shape[0]), list(map(str, table.index)))
    if values.size <= 240:
        for row, column in np.argwhere(np.isfinite(values)):
            light = np.dot(image.to_rgba(values[row, column])[:3], (0.3, 0.6, 0.1)) > 0.5
            look: Any = {
                "ha": "center",
                "va": "center",
                "size": size,
                "color": "k" if light else "w",
            }
            axes.text(column, row, f"{values[row, column]:.2f}", in_layout=False, **look)
    axes.figure.colorbar(image, ax=axes, label=label)


def slant(axes: Axes) -> None:
    """Slant the labels of the x axis, so that long ones do not overlap."""
    for label in axes.get_xticklabels():
        label.set(rotation=45, ha="right", rotation_mode="anchor")


def legend_beside(axes: Axes, title: str | None = None) -> None:
    """Put a panel's legend to its right, where it covers no curve, and widen the figure for it."""
    if count := len(axes.get_legend_handles_labels()[1]):
        place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
        legend = axes.legend(title=title, ncols=-(-count // _LEGEND_ROWS), fontsize=8, **place)
        figure = axes.get_figure(root=True)
        assert figure is not None
        _spell_out(figure)
        left = axes.get_position(original=True).x0  # Legends of one column share their room.
        column = [a for a in figure.axes if a.get_position(original=True).x0 == left]
        others = (other for a in column if (other := a.get_legend()) and other is not legend)
        room = max((other.get_window_extent().width for other in others), default=0)
        needed = max(0, legend.get_window_extent().width - room)
        figure.set_figwidth(figure.get_figwidth() + needed / figure.dpi)


def token_labels(table: pd.DataFrame) -> pd.Series:
    """Return an axis label for each position in a table with `token` and `token_text`.

    Tables hold a token's text in quotes, so that its spaces and line breaks show. A placeholder
    such as [alias 1] loses its quotes here.
    """
    first = table.drop_duplicates("token").set_index("token")["token_text"].sort_index()
    return pd.Series({t: f"{t}: {s[1:-1] if s[1:2] == '[' else s}" for t, s in first.items()})


def span(values: pd.Series, trim: float, count: int) -> np.ndarray:
    """Return `count` evenly spaced points over `values`, leaving out a share `trim` at each end."""
    return np.linspace(values.quantile(trim), values.quantile(1 - trim), count)


def densities(axes: Axes, table: pd.DataFrame, title: str, order: list[str] | None = None) -> None:
    """Draw each cohort's density of scores, from a table with the columns `cohort` and `score`.

    `order` lists the cohorts to draw, oldest first. By default all are drawn.
    """
    from scipy.stats import gaussian_kde

    colours = cohort_colours(order or table["cohort"].astype(str), ordered=bool(order))
    xs = span(table["score"], 0.002, 200)
    for name, colour in colours.items():
        scores = table.loc[table["cohort"].astype(str) == name, "score"]
        if scores.std() > 0:
            axes.plot(
                xs, gaussian_kde(scores)(xs), color=colour, label=legend_label(name), linewidth=1.2
            )
        axes.axvline(scores.mean(), color=colour, linestyle=":", linewidth=1.2)
    axes.set(title=title, xlabel="held-out score (dotted: means)", ylabel="density", ylim=(0, None))
    legend_beside(axes)


def with_intervals(
    axes: Axes, x: Sequence[Any] | np.ndarray, table: pd.DataFrame, y: str = "accuracy", **look: Any
) -> None:
    """Plot the column `y` against `x`, with bars from `ci_low` to `ci_high`."""
    reach = np.maximum(0, [table[y] - table["ci_low"], table["ci_high"] - table[y]])
    axes.errorbar(x, table[y], reach, **{"fmt": "o", "capsize": 2, "markersize": 4, **look})
