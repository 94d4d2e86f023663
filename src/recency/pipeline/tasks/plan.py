"""Estimate what a recipe will train, and the disk, memory and time that takes on this machine."""

import time
from typing import Any

import pandas as pd
import psutil

from recency.models.memory import total_memory
from recency.pipeline.costs import columns_of, named, steps_of
from recency.pipeline.dvc.parallel import lanes
from recency.pipeline.graph import Graph
from recency.pipeline.needs import Needs, shape_of, size_text
from recency.pipeline.tasks.pace import Pace, measure_pace
from recency.pipeline.workspace import needed_for
from recency.plumbing.cores import cores
from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.settings import footprint
from recency.settings.footprint import Shape
from recency.settings.schema import RESNET, Recipe

_FORWARD = 0.4  # of a training pass
_FILE_SPEED = 2e8  # bytes a second, to write, hash or load


def from_nothing(graph: Graph) -> Needs:
    """Return the needs of the listed studies, with nothing built."""
    stages = needed_for(graph, graph.recipe.studies).values()
    return Needs(graph.recipe, shape_of(graph.recipe, stages), stages)


def estimate(graph: Graph, needs: Needs) -> dict[str, Any]:
    """Estimate the costs of the stages of `needs`, leaving out the ResNet.

    Returns:
        What `recency plan --json` prints. `disk_bytes` is what stays in the project, and
        `download_bytes` what is still to be downloaded. `peak_disk_bytes`, which has both, and
        `memory_bytes` are the most at any time, and `seconds` is for the whole run. `memory`,
        `checkpoints` and `caches` break these down.
    """
    starting = min(time.time() - psutil.Process().create_time(), 20)  # every stage imports as much
    recipe, device = graph.recipe, choose_device(graph.recipe.compute.device)
    shape, disk, data, jobs = needs.shape, needs.disk, recipe.data, lanes(recipe.compute)
    pace = measure_pace(recipe, shape, device, cores() // jobs)
    memory = {w: size * (1 if w == "probe" else jobs) for w, size in needs.memory(device).items()}
    checkpoints: dict[str, dict[str, Any]] = {
        name: {
            "steps": steps_of(recipe, name),
            "bytes": size,
            "seconds": _training(recipe, name, shape, pace),
        }
        for name, size in disk.checkpoints.items()
    }
    caches: dict[str, dict[str, Any]] = {
        name: {
            "bytes": size,
            "seconds": _capturing(recipe, name, shape, pace) + 3 * size / _FILE_SPEED,
        }
        for name, size in disk.caches.items()
    }
    studies = [graph.outlines[name] for name in named(needs.stages, "analyse")]
    # A study also probes its first cache with shuffled labels, and a measurement asks five prompts.
    probed = [
        name
        for study in studies
        for name in [*study.caches.values(), *study.caches.values()][: len(study.caches) + 1]
    ]
    sizes = (columns_of(recipe, name, shape) for name in probed if name != RESNET)
    seconds = pace.cell * sum(size.cells * size.width / shape.hidden for size in sizes)
    asked = 5 * data.entities * len(named(needs.stages, "measure"))
    shared = asked * _FORWARD * (pace.body * (data.alias_tokens + footprint.TAIL) + pace.head)
    shared += sum(part["seconds"] for part in (*checkpoints.values(), *caches.values()))
    lineages = ({*recipe.lineage(end)} & {*checkpoints} for end in checkpoints)
    chains = (sum(checkpoints[name]["seconds"] for name in lineage) for lineage in lineages)
    seconds += max([shared / jobs, *chains]) + starting * len(needs.stages) / jobs
    return {
        "disk_bytes": disk.kept,
        "download_bytes": sum(needs.downloads.values()),
        "peak_disk_bytes": disk.peak + sum(needs.downloads.values()),
        "memory_bytes": max(memory.values()),
        "seconds": round(seconds),
        "device": device.type,
        "device_bytes": total_memory(device),
        "memory": memory,
        "checkpoints": checkpoints,
        "caches": caches,
    }


def _training(recipe: Recipe, name: str, shape: Shape, pace: Pace) -> int:
    train, row = recipe.train, recipe.checkpoints[name]
    sample = footprint.sample_nodes(train, recipe.data) * (pace.body + pace.head)
    step = sample * train.batch_size / recipe.compute.processes + pace.update
    watched = 6 * min(train.eval_entities, recipe.data.entities) * sample * _FORWARD
    files = (row.epochs + 3) * footprint.checkpoint_disk(shape, train) + 4 * shape.parameters
    tracked = 2 * footprint.tracked_points(row) * recipe.data.entities * sample * _FORWARD
    looking = (row.epochs + 1) * watched + tracked
    return round(steps_of(recipe, name) * step + looking + files / _FILE_SPEED)


def _capturing(recipe: Recipe, name: str, shape: Shape, pace: Pace) -> int:
    size = columns_of(recipe, name, shape)
    passes = 0 if recipe.view(name).by == "epoch" else size.slices  # training has made those
    rows = passes * recipe.data.entities * (recipe.data.alias_tokens + footprint.TAIL)
    each = _FORWARD * pace.body + (0 if recipe.view(name).by else pace.head)
    return round(rows * each / recipe.compute.processes + 4 * shape.parameters / _FILE_SPEED)


def time_text(seconds: float) -> str:
    """Write a time in hours or minutes."""
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{seconds / 60:.1f} min"


def plan(graph: Graph) -> str:
    """Return `estimate` as text for the terminal, with a warning where this machine falls short."""
    recipe, needs = graph.recipe, from_nothing(graph)
    costs = estimate(graph, needs)
    rows = [
        {
            "checkpoint": name,
            "parent": (row := recipe.checkpoints[name]).parent,
            "cohorts": f"{len(row.cohorts)} of {row.partition}",
            "epochs": row.epochs,
            "time": time_text(cost["seconds"]),
            "steps": cost["steps"],
            "disk": size_text(cost["bytes"]),
        }
        for name, cost in costs["checkpoints"].items()
    ]
    sizes = [
        {"cache": name, "time": time_text(cost["seconds"]), "disk": size_text(cost["bytes"])}
        for name, cost in costs["caches"].items()
    ]
    tables = [pd.DataFrame(table).to_string(index=False) + "\n" for table in (rows, sizes) if table]
    kept, fetched, peak = (
        size_text(costs[f"{k}_bytes"]) for k in ("disk", "download", "peak_disk")
    )
    device, held = costs["device"], size_text(costs["device_bytes"])
    memory = ", ".join(f"to {work}: {size_text(size)}" for work, size in costs["memory"].items())
    lines = [
        f"{recipe.model}, {recipe.data.entities:,} entities: {', '.join(recipe.studies)}\n",
        *tables,
        f"Disk: {kept} kept, {fetched} to download, and {peak} at the peak.",
        f"Memory {memory}. This {device} device has {held}.",
        f"Time on this {device} device: about {time_text(costs['seconds'])}.",
    ]
    for check in (needs.require_disk, lambda: needs.require_memory(choose_device(device))):
        try:
            check()
        except RecencyError as error:
            lines.append(f"THAT IS NOT ENOUGH. {error}")
    return "\n".join(lines)
