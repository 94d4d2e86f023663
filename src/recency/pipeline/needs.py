"""Estimate the memory and the disk that a run needs, once for the run, `plan` and `doctor`."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from huggingface_hub import constants

from recency.corpus import cvdb
from recency.models import loading, memory
from recency.models.precision import uses_bf16
from recency.pipeline import layout
from recency.pipeline.costs import Disk, columns_of, named
from recency.pipeline.dvc.definitions import defined
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.dvc.parallel import lanes
from recency.pipeline.graph import Graph, Stage
from recency.pipeline.workspace import stages_named
from recency.plumbing.disk import nearest_folder
from recency.plumbing.errors import RecencyError
from recency.settings import footprint
from recency.settings.footprint import Shape
from recency.settings.presets import find_preset
from recency.settings.schema import Recipe


def size_text(amount: float) -> str:
    """Write a number of bytes in GB or MB."""
    return f"{amount / 1e9:.1f} GB" if amount >= 1e9 else f"{amount / 1e6:.0f} MB"


def shape_of(recipe: Recipe, stages: Collection[Stage] = ()) -> Shape:
    """Return the shape of the recipe's model, and refuse it if it lacks a site that `stages` read.

    A preset's shape needs no download.
    """
    if preset := find_preset(recipe.model):
        return preset.shape
    sites = {recipe.site(recipe.view(name)) for name in named(stages, "capture")}
    return loading.read_shape(loading.base_folder(recipe.base, False), sites)


def unbuilt(stages: Collection[Stage]) -> list[Stage]:
    """Return those of `stages` that the lock does not have as current."""
    lock = Lock()
    return [stage for stage in stages if not lock.is_current(stage)]


@dataclass(frozen=True)
class Needs:
    """What it takes to run `stages`, with a model of this `shape`."""

    recipe: Recipe
    shape: Shape
    stages: Collection[Stage]

    @classmethod
    def of_pipeline(cls, graph: Graph) -> "Needs":
        """Return the needs of what remains to be built in the running pipeline."""
        stages = unbuilt(stages_named(graph, defined()).values())
        return cls(graph.recipe, shape_of(graph.recipe, stages), stages)

    def memory(self, device: torch.device) -> dict[str, int]:
        """Estimate one process's peak bytes to `train`, `capture` and `probe`.

        Training takes as many samples at a time as will fit, and at least one.
        """
        recipe, shape, caches = self.recipe, self.shape, named(self.stages, "capture")
        train, data, compute = recipe.train, recipe.data, recipe.compute
        samples = compute.micro_batch or memory.fitting_batch(shape, recipe, device)
        room = memory.total_memory(device, lanes(compute))
        samples = min(
            samples or memory.largest_batch(shape, recipe, device, room), train.batch_size
        )
        bf16 = uses_bf16(device, train.precision)
        training = footprint.training_memory(shape, train, data, samples, bf16)
        training -= footprint.training_floor(shape, train)
        sizes = [columns_of(recipe, name, shape) for name in caches]
        features = max((size.layers * size.width for size in sizes), default=0)
        joined = recipe.probe.pool == "concatenate"
        width = max((s.width * (s.varying if joined else 1) for s in sizes), default=shape.hidden)
        prompts = min(compute.micro_batch or footprint.CAPTURE_BATCH, data.entities)
        beside = max((footprint.reset_memory(shape, recipe.view(n)) for n in caches), default=0)
        return {
            "train": training + footprint.floor_per_device(shape, train, compute),
            "capture": footprint.capture_memory(shape, data, features, prompts) + beside,
            "probe": footprint.PROCESS + 6 * 4 * (data.entities + width) * width,
        }

    def require_memory(self, device: torch.device) -> None:
        """Raise a `RecencyError`, with the changes that would help, unless the memory suffices."""
        recipe, needs, compute = self.recipe, self.memory(device), self.recipe.compute
        jobs, fewer = lanes(compute), "set compute.jobs=1, " * (lanes(compute) > 1)
        ways = {
            "lower compute.micro_batch, ": (compute.micro_batch or 1) > 1,
            "set train.method=lora, ": recipe.train.method != "lora",
            "shard it over GPUs with compute.sharding=fsdp, ": compute.sharding != "fsdp",
        }
        smaller = fewer + "".join(way for way, helps in ways.items() if helps)
        if named(self.stages, "train"):
            memory.require_memory(needs["train"], device, f"Training {recipe.model}", smaller, jobs)
        smaller = f"{fewer}lower compute.micro_batch, "
        memory.require_memory(needs["capture"], device, f"Running {recipe.model}", smaller, jobs)
        if device.type != "cpu":  # each process first loads the float32 weights on the host
            weights, host = 4 * self.shape.parameters, torch.device("cpu")
            purpose = f"Loading {recipe.model}"
            memory.require_memory(weights, host, purpose, fewer, jobs * compute.processes)

    @cached_property
    def disk(self) -> Disk:
        """What the stages write."""
        return Disk(self.recipe, self.shape, self.stages)

    @cached_property
    def downloads(self) -> dict[Path, int]:
        """The bytes that are still to be downloaded, by their folder."""
        sizes = {Path(constants.HF_HUB_CACHE): 2 * self.shape.parameters}
        with suppress(RecencyError):  # Without the hub, the weights are taken to be 16 bits wide.
            sizes = dict.fromkeys(sizes, loading.download_size(self.recipe.base))
        reads_people = any(stage.kind == "people" for stage in self.stages)
        if reads_people and self.recipe.data.source == "cvdb":
            here = (cvdb.cache_folder() / cvdb.FILE).is_file()
            sizes[cvdb.cache_folder()] = 0 if here else cvdb.SIZE
        return {folder: size for folder, size in sizes.items() if size}

    def require_disk(self) -> str:
        """Say what the run and its downloads need on each disk, and refuse if one is too small."""
        disks: dict[int, tuple[Path, int]] = {}  # folders on one file system share its room
        for folder, size in {layout.SCRATCH: self.disk.peak, **self.downloads}.items():
            nearest = nearest_folder(folder)
            place, earlier = disks.get(nearest.stat().st_dev, (nearest, 0))
            disks[nearest.stat().st_dev] = place, earlier + size
        free = {place: shutil.disk_usage(place).free for place, _ in disks.values()}
        text = " ".join(
            f"The run needs {size_text(size)} of disk at {place}, where {size_text(free[place])} "
            "is free."
            for place, size in disks.values()
        )
        if any(size > free[place] for place, size in disks.values()):
            moved = ", point HF_HOME at a larger disk," * bool(self.downloads)
            raise RecencyError(
                f"{text} Free some{moved} or set capture.layers=few; `recency plan` gives sizes."
            )
        return text
