"""Show progress bars that suit both a terminal and a log file."""

import sys
import time
from collections.abc import Iterable, Sized
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

_LINE = "{desc}: {n_fmt} of {total_fmt}, {remaining} left{postfix}\n"
_OPEN_ENDED = "{desc}: {n_fmt}{unit}\n"
_LINE_EVERY = 20.0  # seconds


def progress(items: Iterable | None = None, label: str | None = None, **options: Any) -> "tqdm":
    """Report on stderr how far the work on `items` has come, if it takes a while.

    A terminal gets a bar, and anything else a line every twenty seconds. Without a `label` nothing
    is shown. `options` go to tqdm.
    """
    from tqdm import tqdm

    counted = "total" in options or isinstance(items, Sized)
    return tqdm(items, label, disable=not label, **_manner(counted), **options)


def download_progress(label: str) -> type["tqdm"]:
    """Return a `tqdm_class` for the hub's client, which shows bytes as `progress` shows items."""
    from tqdm import tqdm

    class Download(tqdm):
        def __init__(self, *items: Any, name: str = "", **options: Any) -> None:
            # The client also makes a bar for the files, and one for the bytes before unpacking.
            hidden = options.get("unit") != "B" or "Downloading bytes" in options.get("desc", "")
            ours = {"desc": label, "disable": hidden, "bar_format": None, **_manner(True)}
            super().__init__(*items, **options | ours)

        def refresh(self, *arguments: Any, **options: Any) -> None:
            if time.time() >= getattr(self, "start_t", 0) + getattr(self, "delay", 0):
                super().refresh(*arguments, **options)

        def set_description(self, *_: Any, **__: Any) -> None:
            pass

    return Download


def _manner(counted: bool) -> dict[str, Any]:
    pause, lines = 0.5, {}
    if not sys.stderr.isatty():
        pause, lines = _LINE_EVERY, {"bar_format": _LINE if counted else _OPEN_ENDED}
    return {"mininterval": pause, "maxinterval": 3 * pause, "delay": pause, "leave": False, **lines}
