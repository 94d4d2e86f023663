"""Before a long run trains, check that it fits, and say how long it will take."""

import sys
from collections.abc import Collection

from recency.pipeline.costs import named, operations
from recency.pipeline.graph import Graph, Stage
from recency.settings.presets import find_preset, presets

_LONG = 1800  # seconds
_SLOWEST = 1e10  # operations a second. A run that is short even so needs no timing.


def forecast(graph: Graph, stages: Collection[Stage]) -> None:
    """Refuse `stages` if they will not fit, and print their time if that is over half an hour."""
    recipe, preset = graph.recipe, find_preset(graph.recipe.model)
    if not named(stages, "train"):
        return
    if preset and operations(recipe, preset.shape, stages) < _SLOWEST * _LONG:
        return  # without the seconds that torch takes to import
    from recency.pipeline.needs import Needs, shape_of
    from recency.pipeline.tasks.plan import estimate, time_text
    from recency.plumbing.devices import choose_device, describe

    needs = Needs(recipe, shape_of(recipe, stages), stages)
    if operations(recipe, needs.shape, stages) < _SLOWEST * _LONG:
        return
    needs.require_memory(device := choose_device(recipe.compute.device))
    needs.require_disk()
    if (seconds := estimate(graph, needs)["seconds"]) <= _LONG:
        return
    size = f"{recipe.data.entities:,} entities and {recipe.train.epochs} epochs"
    lines = [f"This run, with {size}, will take about {time_text(seconds)} on {describe(device)}."]
    if device.type == "cpu":
        quickest, *others = (p.names[0] for p in presets() if p.for_cpu)
        lines.append(
            f"The presets for a CPU are {quickest}, {', '.join(others)}. For the quickest one's "
            f"recipe on this model, stop and add -S preset={quickest}."
        )
    print(*lines, sep="\n", file=sys.stderr)
