"""What a recipe will train, and the disk, memory and time that takes on this machine."""

import shutil
import sys
import time
from typing import Any

import pandas as pd
import psutil

from recency.activations.capture import BATCH
from recency.models.loading import base_folder, read_shape
from recency.models.memory import fitting_batch, largest_batch, total_memory
from recency.models.precision import uses_bf16
from recency.pipeline.costs import Disk, columns_of, steps_of
from recency.pipeline.graph import Graph
from recency.pipeline.parallel import lanes
from recency.pipeline.workspace import needed_for
from recency.plumbing.cores import cores
from recency.plumbing.devices import choose_device
from recency.project.pace import Pace, measure_pace
from recency.recipe import footprint
from recency.recipe.footprint import Shape
from recency.recipe.presets import find_preset
from recency.recipe.schema import Recipe

_FORWARD = 0.4  # of a training pass
_FILE_SPEED = 2e8  # bytes a second, to write, hash or load


def estimate(graph: Graph) -> dict[str, Any]:
    """The costs of the listed studies with nothing built, leaving out the ResNet.

    `disk_bytes` is what stays; `memory_bytes` and `peak_disk_bytes` are the most at any time.
    """
    starting = min(time.time() - psutil.Process().create_time(), 20)  # every stage imports as much
    recipe, device = graph.recipe, choose_device(graph.recipe.compute.device)
    preset, train, data = find_preset(recipe.model), recipe.train, recipe.data
    shape = preset.shape if preset else read_shape(base_folder(recipe.base, weights=False))
    jobs = lanes(recipe.compute)
    disk, pace = Disk(graph, shape), measure_pace(recipe, shape, device, cores() // jobs)
    samples = recipe.compute.micro_batch or fitting_batch(shape, recipe, device)
    samples = samples or largest_batch(shape, recipe, device, total_memory(device))
    bf16 = uses_bf16(device, train.precision)
    training = footprint.training_memory(shape, train, data, min(samples, train.batch_size), bf16)
    training -= footprint.training_floor(shape, train) - footprint.floor_per_device(
        shape, train, recipe.compute
    )
    layers = max((columns_of(recipe, name, shape).layers for name in disk.caches), default=0)
    prompts = min(recipe.compute.micro_batch or BATCH, data.entities)
    beside = max((footprint.reset_memory(shape, recipe.view(n)) for n in disk.caches), default=0)
    once = (jobs - 1) * footprint.IMPORTS * (sys.platform == "linux" and device.type == "cpu")
    memory = {
        "train": jobs * training - once,
        "capture": jobs * footprint.capture_memory(shape, data, layers, prompts) + beside - once,
        "probe": footprint.PROCESS + 6 * 4 * data.entities * shape.hidden,
    }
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
    studies = [graph.outlines[name] for name in recipe.studies]
    # A study also probes its first cache with shuffled labels, and a measurement asks five prompts.
    probed = [
        name
        for study in studies
        for name in [*study.caches.values(), *study.caches.values()][: len(study.caches) + 1]
    ]
    seconds = pace.cell * sum(
        columns_of(recipe, name, shape).cells for name in probed if name in caches
    )
    asked = 5 * data.entities * sum(len(study.measurements) for study in studies)
    shared = asked * _FORWARD * (pace.body * (data.alias_tokens + footprint.TAIL) + pace.head)
    shared += sum(part["seconds"] for part in (*checkpoints.values(), *caches.values()))
    chains = (sum(checkpoints[n]["seconds"] for n in recipe.lineage(end)) for end in checkpoints)
    stages = len(needed_for(graph, recipe.studies))
    seconds += max([shared / jobs, *chains]) + starting * stages / jobs
    return {
        "disk_bytes": disk.kept,
        "peak_disk_bytes": disk.peak,
        "memory_bytes": max(memory.values()),
        "seconds": round(seconds),
        "device": device.type,
        "device_bytes": total_memory(device),
        "memory": memory,
        "checkpoints": checkpoints,
        "caches": caches,
    }


def _training(recipe: Recipe, name: str, shape: Shape, pace: Pace) -> int:
    train, epochs = recipe.train, recipe.checkpoints[name].epochs
    sample = footprint.sample_nodes(train, recipe.data) * (pace.body + pace.head)
    step = sample * train.batch_size / recipe.compute.processes + pace.update
    watched = 6 * min(train.eval_entities, recipe.data.entities) * sample * _FORWARD
    files = (epochs + 3) * footprint.checkpoint_disk(shape, train) + 4 * shape.parameters
    return round(steps_of(recipe, name) * step + (epochs + 1) * watched + files / _FILE_SPEED)


def _capturing(recipe: Recipe, name: str, shape: Shape, pace: Pace) -> int:
    size = columns_of(recipe, name, shape)
    rows = size.slices * recipe.data.entities * (recipe.data.alias_tokens + footprint.TAIL)
    each = _FORWARD * pace.body + pace.head * (not recipe.view(name).by)
    return round(rows * each / recipe.compute.processes + 4 * shape.parameters / _FILE_SPEED)


def _size(amount: float) -> str:
    return f"{amount / 1e9:.1f} GB" if amount >= 1e9 else f"{amount / 1e6:.0f} MB"


def _time(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{seconds / 60:.1f} min"


def plan(graph: Graph) -> str:
    """The same as text."""
    recipe, found = graph.recipe, estimate(graph)
    rows = [
        {
            "checkpoint": name,
            "parent": (row := recipe.checkpoints[name]).parent,
            "cohorts": f"{len(row.cohorts)} of {row.partition}",
            "epochs": row.epochs,
            "time": _time(own["seconds"]),
            "steps": own["steps"],
            "disk": _size(own["bytes"]),
        }
        for name, own in found["checkpoints"].items()
    ]
    sizes = [
        {"cache": name, "time": _time(own["seconds"]), "disk": _size(own["bytes"])}
        for name, own in found["caches"].items()
    ]
    tables = [pd.DataFrame(table).to_string(index=False) + "\n" for table in (rows, sizes) if table]
    free, memory = shutil.disk_usage(".").free, found["memory"]
    device, held = found["device"], found["device_bytes"]
    short = ". THAT IS NOT ENOUGH"
    disk = f"{_size(found['disk_bytes'])} kept, and {_size(found['peak_disk_bytes'])} at the peak"
    disk += f"; {_size(free)} is free"
    disk += f"{short}; try capture.layers=few" * (found["peak_disk_bytes"] > free)
    needs = ", ".join(f"to {work}: {_size(size)}" for work, size in memory.items())
    needs += f". This {device} device has {_size(held)}{short * (found['memory_bytes'] > held)}"
    title = f"{recipe.model}, {recipe.data.entities:,} entities: {', '.join(recipe.studies)}\n"
    seconds = f"Time on this {device} device: about {_time(found['seconds'])}."
    return "\n".join([title, *tables, f"Disk: {disk}.", f"Memory {needs}.", seconds])
