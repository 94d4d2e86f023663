"""Progress bars that also suit a log file."""

import sys
from typing import Any

from tqdm import tqdm


def progress(items: Any = None, label: str | None = None, **options: Any) -> tqdm:
    """A bar on stderr for work that lasts. With no `label` there is none."""
    pause = 0.5 if sys.stderr.isatty() else 10
    return tqdm(items, label, mininterval=pause, delay=pause, disable=not label, **options)
