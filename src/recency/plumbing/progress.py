"""Show progress bars that suit both a terminal and a log file."""

import sys
from collections.abc import Iterable, Sized
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

_LINE = "{desc}: {n_fmt} of {total_fmt}, {remaining} left{postfix}\n"
_OPEN_ENDED = "{desc}: {n_fmt}{unit}\n"


def progress(items: Iterable | None = None, label: str | None = None, **options: Any) -> "tqdm":
    """Report on stderr how far the work on `items` has come, if it takes a while.

    A terminal gets a bar, and anything else a line every twenty seconds. Without a `label` nothing
    is shown. `options` go to tqdm.
    """
    from tqdm import tqdm

    pause = 0.5
    if not sys.stderr.isatty():
        counted = "total" in options or isinstance(items, Sized)
        pause, options["bar_format"] = 20, _LINE if counted else _OPEN_ENDED
    shown = {"mininterval": pause, "maxinterval": 3 * pause, "delay": pause, "leave": False}
    return tqdm(items, label, disable=not label, **shown, **options)
