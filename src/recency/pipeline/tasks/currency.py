"""Find the results in the workspace that are of the present recipe and code."""

import sys
from collections.abc import Mapping
from typing import Any

from recency.pipeline import layout
from recency.pipeline.chain import check_results
from recency.pipeline.graph import Graph, is_current
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.plumbing.hashing import hash_value

Metrics = Mapping[str, Any]
_HEAD = 1000  # bytes of a page, within which it names its state


def with_results() -> list[str]:
    """Name the studies that have a file of metrics, whether or not it is current."""
    return sorted(path.stem for path in layout.METRICS.glob("*.json"))


def own_results(graph: Graph, only_whole: bool = False) -> dict[str, list[Metrics]]:
    """Return, by study, the workspace's metrics that are of the present recipe and code.

    All that is on disk behind them must be of that recipe too, or this raises a `RecencyError`.
    With `only_whole`, a study for which that is not so is left out instead.
    """
    paths = {name: layout.METRICS / f"{name}.json" for name in graph.outlines}
    stored = {name: read_json(path) for name, path in paths.items() if path.exists()}
    current = {name: [run] for name, run in stored.items() if is_current(run, graph.stamp(name))}
    if only_whole:
        return {name: runs for name, runs in current.items() if _is_whole(graph, name)}
    for note in check_results(graph, current):
        print(note, file=sys.stderr)
    return current


def _is_whole(graph: Graph, study: str) -> bool:
    try:
        check_results(graph, [study])
    except RecencyError:
        return False
    return True


def page_state(graph: Graph) -> str:
    """Hash all that a report of the workspace shows. A page is true while it names this hash."""
    shown = {
        name: [
            runs,
            graph.study(name).method,
            [(folder / name).exists() for folder in (layout.RESULTS, layout.FIGURES)],
        ]
        for name, runs in own_results(graph, only_whole=True).items()
    }
    settings = graph.recipe.model_dump(exclude={"studies", "checkpoints", "views", "twins"})
    return hash_value([settings, shown])


def page_is_true(graph: Graph) -> bool:
    """Say whether report.html exists, and was written for the workspace as it now is."""
    if not layout.REPORT.exists():
        return False
    with layout.REPORT.open("rb") as file:
        return page_state(graph).encode() in file.read(_HEAD)
