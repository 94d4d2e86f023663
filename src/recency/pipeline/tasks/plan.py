"""Estimate what a recipe will train, and the disk, memory and time that takes on this machine."""

import shutil
import time
from typing import Any

import pandas as pd
import psutil
import torch

from recency.activations.capture import BATCH
from recency.models.loading import base_folder, read_shape
from recency.models.memory import fitting_batch, largest_batch, total_memory
from recency.models.precision import uses_bf16
from recency.pipeline.costs import Disk, columns_of, steps_of
from recency.pipeline.dvc.parallel import lanes
from recency.pipeline.graph import Graph
from recency.pipeline.tasks.pace import Pace, measure_pace
from recency.pipeline.workspace import needed_for
from recency.plumbing.cores import cores
from recency.plumbing.devices import choose_device
from recency.settings import footprint
from recency.settings.footprint import Shape
from recency.settings.presets import find_preset
from recency.settings.schema import Recipe

_FORWARD = 0.4  # of a training pass
_FILE_SPEED = 2e8  # bytes a second, to write, hash or load


def estimate(graph: Graph) -> dict[str, Any]:
    """Estimate the costs of the listed studies with nothing built, leaving out the ResNet.

    Returns:
        What `recency plan --json` prints. `disk_bytes` is what stays, `peak_disk_bytes` and
        `memory_bytes` are the most at any time, and `seconds` is for the whole run. `memory`,
        `checkpoints` and `caches` break these down.
    """
    starting = min(time.time() - psutil.Process().create_time(), 20)  # every stage imports as much
    recipe, device = graph.recipe, choose_device(graph.recipe.compute.device)
    preset, data = find_preset(recipe.model), recipe.data
    shape = preset.shape if preset else read_shape(base_folder(recipe.base, weights=False))
    jobs = lanes(recipe.compute)
    disk, pace = Disk(graph, shape), measure_pace(recipe, shape, device, cores() // jobs)
    memory = memory_needs(graph, shape, device)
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


def memory_needs(graph: Graph, shape: Shape, device: torch.device) -> dict[str, int]:
    """Estimate the peak bytes to `train`, `capture` and `probe`, over all jobs that run at once."""
    recipe, caches = graph.recipe, Disk(graph, shape).caches
    train, data, jobs = recipe.train, recipe.data, lanes(recipe.compute)
    samples = recipe.compute.micro_batch or fitting_batch(shape, recipe, device)
    samples = samples or largest_batch(shape, recipe, device, total_memory(device))
    bf16 = uses_bf16(device, train.precision)
    training = footprint.training_memory(shape, train, data, min(samples, train.batch_size), bf16)
    training -= footprint.training_floor(shape, train) - footprint.floor_per_device(
        shape, train, recipe.compute
    )
    layers = max((columns_of(recipe, name, shape).layers for name in caches), default=0)
    prompts = min(recipe.compute.micro_batch or BATCH, data.entities)
    beside = max((footprint.reset_memory(shape, recipe.view(n)) for n in caches), default=0)
    return {
        "train": jobs * training,
        "capture": jobs * footprint.capture_memory(shape, data, layers, prompts) + beside,
        "probe": footprint.PROCESS + 6 * 4 * data.entities * shape.hidden,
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
    each = _FORWARD * pace.body + (0 if recipe.view(name).by else pace.head)
    return round(rows * each / recipe.compute.processes + 4 * shape.parameters / _FILE_SPEED)


def size_text(amount: float) -> str:
    """Write a number of bytes in GB or MB."""
    return f"{amount / 1e9:.1f} GB" if amount >= 1e9 else f"{amount / 1e6:.0f} MB"


def _time(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{seconds / 60:.1f} min"


def plan(graph: Graph) -> str:
    """Return `estimate` as text for the terminal, with a warning where this machine falls short."""
    recipe, costs = graph.recipe, estimate(graph)
    rows = [
        {
            "checkpoint": name,
            "parent": (row := recipe.checkpoints[name]).parent,
            "cohorts": f"{len(row.cohorts)} of {row.partition}",
            "epochs": row.epochs,
            "time": _time(cost["seconds"]),
            "steps": cost["steps"],
            "disk": size_text(cost["bytes"]),
        }
        for name, cost in costs["checkpoints"].items()
    ]
    sizes = [
        {"cache": name, "time": _time(cost["seconds"]), "disk": size_text(cost["bytes"])}
        for name, cost in costs["caches"].items()
    ]
    tables = [pd.DataFrame(table).to_string(index=False) + "\n" for table in (rows, sizes) if table]
    free, kept, peak = shutil.disk_usage(".").free, costs["disk_bytes"], costs["peak_disk_bytes"]
    device, held = costs["device"], costs["device_bytes"]
    short = ". THAT IS NOT ENOUGH"
    disk = f"{size_text(kept)} kept, and {size_text(peak)} at the peak; {size_text(free)} is free"
    if peak > free:
        disk += f"{short}; try capture.layers=few"
    needs = ", ".join(f"to {work}: {size_text(size)}" for work, size in costs["memory"].items())
    needs += f". This {device} device has {size_text(held)}"
    if costs["memory_bytes"] > held:
        needs += short
    title = f"{recipe.model}, {recipe.data.entities:,} entities: {', '.join(recipe.studies)}\n"
    seconds = f"Time on this {device} device: about {_time(costs['seconds'])}."
    return "\n".join([title, *tables, f"Disk: {disk}.", f"Memory {needs}.", seconds])
