"""Find out what the user asked of the DVC that runs this stage, which passes no options on."""

import os
from typing import NamedTuple

import psutil

from recency.pipeline.dvc import ownership


class Request(NamedTuple):
    """What a run is to do. A stage that was typed by hand has the defaults.

    Attributes:
        builds: Whether it goes on after the recipe stage.
        reuses: Whether it may take what has been built before.
        forced: Whether it builds even what is current.
        lazy: Whether it leaves out missing outputs that nothing needs.
    """

    builds: bool = False
    reuses: bool = False
    forced: bool = False
    lazy: bool = False


def request() -> Request:
    """Read the running DVC's command line with DVC's own parser."""
    if "DVC_STAGE" not in os.environ or not (runs := ownership.runs()):
        return Request()
    from dvc.cli.parser import get_main_parser

    given = vars(get_main_parser().parse_known_args(_words(*runs.popitem())[1:])[0])
    targets = [target.rpartition(":")[2] for target in given.get("targets") or ()]
    builds, forced = targets != ["recipe"] or bool(given["downstream"]), bool(given.get("force"))
    reuses = builds and not forced and not given.get("no_run_cache")
    return Request(builds, reuses, forced, bool(given.get("allow_missing")))


def _words(pid: int, joined: str) -> list[str]:
    """DVC records its arguments joined by spaces, and only the system knows their quoting."""
    words, arguments = psutil.Process(pid).cmdline(), joined.partition(" ")[2]
    tails = (words[start:] for start in range(len(words)))
    return next((tail for tail in tails if " ".join(tail[1:]) == arguments), joined.split())
