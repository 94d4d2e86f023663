"""Progress bars that also suit a log file."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

LANE = "RECENCY_LANE"  # the terminal's line for the bars of a stage that runs beside others


def progress(items: Any = None, label: str | None = None, **options: Any) -> "tqdm":
    """A bar on stderr for work that lasts. With no `label` there is none."""
    from tqdm import tqdm

    pause = 0.5 if sys.stderr.isatty() else 10
    if sys.stderr.isatty() and LANE in os.environ:
        options["position"] = int(os.environ[LANE])
    return tqdm(items, label, mininterval=pause, delay=pause, disable=not label, **options)
