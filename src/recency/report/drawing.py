"""Put a matplotlib panel into the page as SVG, so that it is the picture that figures/ has too."""

import re
import warnings
from collections.abc import Callable, Mapping
from io import StringIO
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG

from recency.figures import style

_INK = "#1b1b1b"
_IN_THE_DARK = {_INK: "#e8e8e8", style.EMPTY: "#23262d"}  # as in page.css
_LOOK: Any = {
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor"], _INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], _INK),
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], "none"),
    "font.size": 10,
    "svg.fonttype": "none",  # Text stays text, and the browser finds a font for any script.
    "svg.hashsalt": "recency",
}


def drawing(
    draw: Callable[[Axes], None],
    size: tuple[float, float],
    dark: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Draw one panel, and return what the page's `Drawing` takes.

    Args:
        draw: Draws on the axes that it is given.
        size: The width and height in inches.
        dark: For each colour that should change on a dark page, the one that replaces it. Both
            are as `matplotlib.colors.to_hex` writes them.

    Returns:
        The `svg`, and for each of `x` and `y` two data values followed by their places in it.
    """
    with style.styled(), matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, (axes,) = style.panels(size=size)
        draw(axes)
        FigureCanvasSVG(figure).print_svg(text := StringIO(), metadata={"Date": None})
    swaps = {**_IN_THE_DARK, **(dark or {})}

    def themed(colour: re.Match[str]) -> str:
        return f"light-dark({colour[0]}, {swaps[colour[0]]})" if colour[0] in swaps else colour[0]

    # Labels are escaped, so angle brackets enclose matplotlib's own tags and nothing else.
    svg = re.sub(
        r"(?s)^.*?(?=<svg)|<metadata>.*?</metadata>|<style.*?</style>", "", text.getvalue()
    )
    svg = re.sub("<[^>]+>", lambda tag: re.sub(r"(?<=: )#[0-9a-f]{6}", themed, tag[0]), svg)
    box, height = axes.get_window_extent(), figure.bbox.height
    return {
        "svg": svg,
        "x": [*axes.get_xlim(), box.x0, box.x1],
        "y": [*axes.get_ylim(), height - box.y0, height - box.y1],
    }
