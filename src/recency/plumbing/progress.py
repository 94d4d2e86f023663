"""Show progress bars that suit both a terminal and a log file."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

LANE = "RECENCY_LANE"  # the terminal's line for the bars of a stage that runs beside others


def progress(items: Iterable | None = None, label: str | None = None, **options: Any) -> "tqdm":
    """Wrap `items` in a tqdm bar on stderr, which appears only if the work takes a while.

    Without a `label` the bar stays hidden. `options` go to tqdm.
    """
    from tqdm import tqdm

    pause = 0.5 if sys.stderr.isatty() else 10
    if sys.stderr.isatty() and LANE in os.environ:
        options["position"] = int(os.environ[LANE])
    return tqdm(items, label, mininterval=pause, delay=pause, disable=not label, **options)
