"""Estimates of the memory and disk that a recipe needs, in bytes."""

from dataclasses import dataclass

from recency.activations.layers import ANCHORS, tracked_layers
from recency.recipe.schema import Compute, Train


@dataclass(frozen=True)
class Shape:
    """The sizes of a model."""

    parameters: int
    layers: int
    hidden: int
    vocabulary: int


def trained_parameters(shape: Shape, train: Train) -> int:
    """How many weights get a gradient."""
    if train.method == "full":
        return shape.parameters
    # Inputs plus outputs of a block's linear layers come to about 20 hidden sizes.
    return 20 * shape.hidden * shape.layers * train.lora.rank


def _optimizer_bytes(shape: Shape, train: Train) -> int:
    return {"adamw": 8, "lion": 4}.get(train.optimizer, 0) * trained_parameters(shape, train)


def training_floor(shape: Shape, train: Train) -> int:
    """Weights, gradients and optimizer state in float32: no smaller batch lowers this."""
    return 4 * (shape.parameters + trained_parameters(shape, train)) + _optimizer_bytes(
        shape, train
    )


def floor_per_device(shape: Shape, train: Train, compute: Compute) -> int:
    """The floor, shared out if training is sharded. Capture still needs the whole weights."""
    floor = training_floor(shape, train)
    if compute.sharding == "fsdp":  # a launcher's number of processes is not known here
        floor = 0 if compute.launcher else floor // compute.processes
    return max(floor, 4 * shape.parameters)


def training_memory(shape: Shape, train: Train, tokens: int = 20) -> int:
    """The floor, autocast's copy of the weights, and one whole batch's saved activations."""
    saved = train.batch_size * tokens * shape.layers * shape.hidden * 80
    return training_floor(shape, train) + 2 * shape.parameters + saved


def checkpoint_disk(shape: Shape, train: Train) -> int:
    """One checkpoint's weights, in float32."""
    return 4 * trained_parameters(shape, train)


def tracked_disk(shape: Shape, entities: int, epochs: int) -> int:
    """A tracked checkpoint's columns, in float16, before training and after each epoch."""
    return 2 * entities * (epochs + 1) * len(tracked_layers(shape.layers)) * ANCHORS * shape.hidden


def resume_disk(shape: Shape, train: Train) -> int:
    """The state after one epoch is kept until the next one's is whole."""
    return 2 * (checkpoint_disk(shape, train) + _optimizer_bytes(shape, train))
