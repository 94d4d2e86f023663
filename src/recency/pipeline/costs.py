"""Count what a recipe's studies will train and store."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import get_args

from recency.pipeline.dvc.parallel import lanes
from recency.pipeline.graph import Stage
from recency.settings import footprint
from recency.settings.footprint import TAIL, Shape
from recency.settings.layers import ANCHORS, select
from recency.settings.schema import Group, Recipe

_OPENING = 6  # tokens before the alias. They are the same for all entities, and pack to nothing
_SPARE = 1  # tokens that another tokenizer may add to a whole prompt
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
        width: The number of features in a column.
    """

    slices: int
    layers: int
    tokens: int
    varying: int
    width: int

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
    slices = {"reset": len(get_args(Group)), "sample": recipe.data.trained_facts or 4}
    if view.by == "epoch":
        layers = len(select("few", shape.layers, "layer"))
        slices["epoch"] = footprint.tracked_points(recipe.checkpoints[view.checkpoint])
    width = shape.width(recipe.site(view))
    return CacheShape(slices.get(view.by or "", 1), layers, tokens, varying, width)


def steps_of(recipe: Recipe, name: str) -> int:
    """Estimate the number of optimizer steps that the checkpoint `name` takes."""
    row, facts = recipe.checkpoints[name], recipe.data.trained_facts or 4
    samples = 0.0
    for part in row.mixture:
        each = 0.8 if part.task == "self_report" else facts if part.facts == "all" else facts // 2
        samples += each * part.repeats * recipe.data.entities * len(part.cohorts) / row.partition
    return row.epochs * math.ceil(samples / recipe.train.batch_size)


def named(stages: Iterable[Stage], kind: str) -> list[str]:
    """Return the checkpoint, cache or study of each of `stages` that is of this kind."""
    return [stage.command.split()[1] for stage in stages if stage.kind == kind]


def operations(recipe: Recipe, shape: Shape, stages: Iterable[Stage]) -> float:
    """Estimate the arithmetic operations that the training among `stages` takes."""
    train, data = recipe.train, recipe.data
    weights = shape.body + shape.hidden * footprint.softmax_rows(shape, train, data)
    steps = sum(steps_of(recipe, name) for name in named(stages, "train"))
    return 6 * weights * steps * train.batch_size * footprint.sample_nodes(train, data)


class Disk:
    """An estimate of the disk that some stages take.

    Attributes:
        checkpoints: The bytes of each checkpoint, by name.
        caches: The bytes of each activation cache, by name.
        kept: The bytes that stay when all is built. DVC's cache holds hard links to the same files.
        peak: The most bytes at any time. That is no less than any one stage will ask for, on top
            of all that the others keep.
    """

    def __init__(self, recipe: Recipe, shape: Shape, stages: Collection[Stage]) -> None:
        self.checkpoints, self.caches = {}, {}
        train, entities, passing, doubt = recipe.train, recipe.data.entities, [], 0
        for name in named(stages, "train"):
            row = recipe.checkpoints[name]
            tracked = footprint.tracked_disk(shape, entities, row, recipe.capture.site)
            weights = footprint.checkpoint_disk(shape, train) + tracked
            self.checkpoints[name] = weights + _TOKENIZER * shape.vocabulary
            passing.append(footprint.training_disk(shape, train, tracked) - weights)
        for name in named(stages, "capture"):
            size = columns_of(recipe, name, shape)
            column = entities * size.width * size.slices * size.layers
            self.caches[name], _ = footprint.cache_disk(column, size.tokens, size.varying)
            spare = _SPARE if size.tokens > size.varying else 0
            most, staged = footprint.cache_disk(column, size.tokens + spare, size.varying + spare)
            doubt += most - self.caches[name]
            passing.append(staged)
        self.kept = sum(self.checkpoints.values()) + sum(self.caches.values()) + _CORPUS * entities
        self.peak = self.kept + doubt + sum(sorted(passing)[-lanes(recipe.compute) :])
