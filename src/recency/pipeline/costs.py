"""Count what a recipe's studies will train and store."""

import math
from dataclasses import dataclass
from typing import get_args

from recency.pipeline import layout
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Graph
from recency.pipeline.workspace import stored_graph
from recency.plumbing.disk import require_disk
from recency.settings import footprint
from recency.settings.footprint import TAIL, Shape
from recency.settings.layers import ANCHORS, select
from recency.settings.schema import RESNET, Group, Recipe

_OPENING = 6  # tokens before the alias. They are the same for all entities, and pack to nothing
_PACKED = 0.92  # what zstd leaves of float16 activations
_TOKENIZER = 80  # bytes for each token, in every checkpoint
_CORPUS = 1000  # bytes for each entity


@dataclass(frozen=True)
class CacheShape:
    """The size of one activation cache, counted in (entity, hidden) columns.

    Attributes:
        slices: The number of epochs, resets or samples that it covers, or 1 for a plain cache.
        layers: The number of layers that it keeps.
        tokens: The number of tokens that it keeps.
        varying: How many of those tokens differ between entities.
    """

    slices: int
    layers: int
    tokens: int
    varying: int

    @property
    def cells(self) -> int:
        """The number of columns that vary, and so are probed."""
        return self.slices * self.layers * self.varying


def columns_of(recipe: Recipe, name: str, shape: Shape) -> CacheShape:
    """Estimate the size of the cache of the checkpoint or view `name`."""
    view, length = recipe.view(name), _OPENING + recipe.data.alias_tokens + TAIL
    layers = len(select(view.layers or recipe.capture.layers, shape.layers, "layer"))
    wanted = view.tokens or recipe.capture.tokens
    kept = range(length) if wanted == "all" else [token % length for token in wanted]
    tokens, varying = len(kept), sum(token >= _OPENING for token in kept)
    if view.by and not view.tokens:
        tokens = varying = ANCHORS
    if view.by == "epoch":
        layers = len(select("few", shape.layers, "layer"))
        return CacheShape(recipe.checkpoints[view.checkpoint].epochs + 1, layers, tokens, varying)
    slices = {"reset": len(get_args(Group)), "sample": recipe.data.trained_facts or 4}
    return CacheShape(slices.get(view.by or "", 1), layers, tokens, varying)


def steps_of(recipe: Recipe, name: str) -> int:
    """Estimate the number of optimizer steps that the checkpoint `name` takes."""
    row, facts = recipe.checkpoints[name], recipe.data.trained_facts or 4
    samples = 0.0
    for part in row.mixture:
        each = 0.8 if part.task == "self_report" else facts if part.facts == "all" else facts // 2
        samples += each * part.repeats * recipe.data.entities * len(part.cohorts) / row.partition
    return row.epochs * math.ceil(samples / recipe.train.batch_size)


class Disk:
    """An estimate of the disk that the recipe's listed studies take.

    Attributes:
        checkpoints: The bytes of each checkpoint, by name.
        caches: The bytes of each activation cache, by name.
    """

    def __init__(self, graph: Graph, shape: Shape) -> None:
        recipe = graph.recipe
        outlines = [graph.outlines[name] for name in recipe.studies]
        column, each = (
            2 * recipe.data.entities * shape.hidden,
            footprint.checkpoint_disk(shape, recipe.train),
        )
        self.checkpoints, self.caches, self._passing = {}, {}, 0
        for name in (name for outline in outlines for name in outline.trains(recipe)):
            row = recipe.checkpoints[name]
            tracked = 0
            if row.track:
                tracked = footprint.tracked_disk(shape, recipe.data.entities, row.epochs)
            self.checkpoints[name] = each + tracked + _TOKENIZER * shape.vocabulary
            self._passing = max(
                self._passing, footprint.resume_disk(shape, recipe.train) - each + tracked
            )
        for name in (name for outline in outlines for name in outline.caches.values()):
            if name != RESNET:
                size = columns_of(recipe, name, shape)
                self.caches[name] = int(_PACKED * column * size.cells)
                self._passing = max(self._passing, column * size.slices * size.layers * size.tokens)
        self._corpus = _CORPUS * recipe.data.entities

    @property
    def kept(self) -> int:
        """The bytes that stay when all is built. DVC's cache holds hard links to the same files."""
        return sum(self.checkpoints.values()) + sum(self.caches.values()) + self._corpus

    @property
    def peak(self) -> int:
        """The most bytes at any time, which adds the largest stage's temporary files."""
        return self.kept + self._passing


def remaining_disk(graph: Graph, shape: Shape) -> int:
    """Return the most bytes that the project will grow by, given what is already built."""
    disk, lock = Disk(graph, shape), Lock()
    built = [
        size for name, size in disk.checkpoints.items() if lock.is_current(graph.checkpoint(name))
    ]
    built += [size for name, size in disk.caches.items() if lock.is_current(graph.cache(name))]
    return disk.peak - sum(built)


def require_room(shape: Shape) -> None:
    """Refuse the project's recipe if what remains to be built will not fit on the disk."""
    smaller = "set capture.layers=few, or lower data.entities; `recency plan` gives the sizes"
    require_disk(layout.SCRATCH, remaining_disk(stored_graph(), shape), "This run", smaller)
