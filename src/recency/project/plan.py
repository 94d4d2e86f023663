"""What a recipe will train, and the disk and memory that takes."""

import math
import shutil
from typing import get_args

import pandas as pd

from recency.activations.layers import ANCHORS
from recency.pipeline.graph import Graph
from recency.recipe import footprint
from recency.recipe.footprint import Shape
from recency.recipe.presets import find_preset
from recency.recipe.schema import RESNET, Group, Recipe, Selection

_PROMPT_TOKENS = 13  # of a probe prompt, less its alias; tokenizers differ by one or two


def _shape(recipe: Recipe) -> Shape:
    if preset := find_preset(recipe.model):
        return preset.shape
    from recency.models.loading import base_folder, read_shape

    return read_shape(base_folder(recipe.base, weights=False))


def _size(amount: float) -> str:
    return f"{amount / 1e9:.1f} GB" if amount >= 1e9 else f"{amount / 1e6:.0f} MB"


def _steps(recipe: Recipe, name: str) -> int:
    row, facts = recipe.checkpoints[name], recipe.data.trained_facts or 4
    samples = 0.0
    for part in row.mixture:
        each = 0.8 if part.task == "self_report" else facts if part.facts == "all" else facts // 2
        samples += each * part.repeats * recipe.data.entities * len(part.cohorts) / row.partition
    return row.epochs * math.ceil(samples / recipe.train.batch_size)


def _cache_bytes(recipe: Recipe, name: str, shape: Shape) -> int:
    def kept(selection: Selection, available: int) -> int:
        return available if selection == "all" else len(selection)

    view, slices = recipe.view(name), 1
    layers = kept(view.layers or recipe.capture.layers, shape.layers)
    tokens = kept(view.tokens or recipe.capture.tokens, _PROMPT_TOKENS + recipe.data.alias_tokens)
    if view.by == "epoch":
        epochs = recipe.checkpoints[view.checkpoint].epochs
        return footprint.tracked_disk(shape, recipe.data.entities, epochs)
    if view.by:
        slices = len(get_args(Group)) if view.by == "reset" else recipe.data.trained_facts or 4
    if view.by and not view.tokens:
        tokens = ANCHORS
    return 2 * recipe.data.entities * slices * layers * tokens * shape.hidden


def plan(graph: Graph) -> str:
    """The checkpoints and caches of the listed studies, with their disk and memory, as text."""
    recipe, outlines = graph.recipe, graph.outlines.values()
    shape, train = _shape(recipe), recipe.train
    names = list(dict.fromkeys(name for outline in outlines for name in outline.trains(recipe)))
    wanted = (cache for outline in outlines for cache in outline.caches.values())
    caches = {name: _cache_bytes(recipe, name, shape) for name in wanted if name != RESNET}
    each = footprint.checkpoint_disk(shape, train)
    # A tracked checkpoint holds its own copy of the epochs' columns.
    tracked = sum(size for name, size in caches.items() if recipe.view(name).by == "epoch")
    kept = each * len(names) + sum(caches.values()) + tracked
    scratch = max([footprint.resume_disk(shape, train), *caches.values()])
    rows = [
        {
            "checkpoint": name,
            "parent": row.parent,
            "cohorts": f"{len(row.cohorts)} of {row.partition}",
            "epochs": row.epochs,
            "steps": _steps(recipe, name),
            "disk": _size(each),
        }
        for name, row in ((name, recipe.checkpoints[name]) for name in names)
    ]
    sizes = [{"cache": name, "disk, at most": _size(size)} for name, size in caches.items()]
    tables = [pd.DataFrame(table).to_string(index=False) + "\n" for table in (rows, sizes) if table]
    free = shutil.disk_usage(".").free
    probing = 1e9 + 6 * 4 * recipe.data.entities * shape.hidden
    return "\n".join(
        [
            f"{recipe.model}, {recipe.data.entities:,} entities: {', '.join(recipe.studies)}\n",
            *tables,
            f"Disk: {_size(kept)} kept and {_size(scratch)} while a stage runs; "
            + f"{_size(free)} is free"
            + (". THAT IS NOT ENOUGH." if kept + scratch > free else "."),
            f"Memory to train: about {_size(1e9 + footprint.training_memory(shape, train))}, or "
            f"{_size(1e9 + footprint.training_floor(shape, train))} with the smallest micro-batch.",
            f"Memory to capture: about {_size(2e9 + 4 * shape.parameters)}. "
            f"To probe: about {_size(probing)}.",
        ]
    )
