"""Estimate the memory and the disk that one model's stages need, in bytes."""

import math
from dataclasses import dataclass

from recency.settings.layers import ANCHORS, tracked_layers
from recency.settings.schema import Compute, Data, Row, Train, View

PROCESS = 800_000_000  # torch, transformers and what the allocator keeps, as in the default run
_OVERHEAD = 1.15  # temporary tensors and freed blocks in training, fitted to the rehearsals
_PACKED = 0.92  # what zstd leaves of float16 activations
CAPTURE_BATCH = 256  # prompts, unless compute.micro_batch is set
TAIL = 6  # tokens of a probe prompt after its alias; tokenizers differ by one or two


@dataclass(frozen=True)
class Shape:
    """The dimensions of a model, from which its costs can be estimated without loading it.

    Attributes:
        parameters: The number of all its weights.
        layers: The number of its blocks.
        hidden: The width of its residual stream.
        vocabulary: The number of rows in its embedding table.
        body: The number of weights outside its embeddings and head.
        neurons: The number of neurons in each of its MLPs, or 0 if it has no such number.
    """

    parameters: int
    layers: int
    hidden: int
    vocabulary: int
    body: int
    neurons: int = 0

    def width(self, site: str) -> int:
        """Return the number of features at one of the sites that a cache can hold."""
        return self.neurons if site == "neurons" else self.hidden

    @property
    def inner(self) -> int:
        """The width of gated MLPs that, together with attention, would make up `body`."""
        return max(self.hidden, self.body // (3 * self.layers * self.hidden) - self.hidden)


def trained_parameters(shape: Shape, train: Train) -> int:
    """Estimate how many weights get a gradient: all of them, or those of the LoRA adapter."""
    if train.method == "full":
        return shape.parameters
    return (10 * shape.hidden + 3 * shape.inner) * shape.layers * train.lora.rank


def softmax_rows(shape: Shape, train: Train, data: Data) -> int:
    """Estimate how many tokens the softmax covers: the whole vocabulary, or the corpus's part."""
    if train.softmax == "full":
        return shape.vocabulary
    pools = {"words": 14_000, "letters": 4000, "none": 20_000}
    pool = pools.get(data.aliases, 100 * data.alias_tokens)
    drawn = data.entities * (data.document_tokens / 4 if data.documents else data.alias_tokens)
    return min(shape.vocabulary, int(300 - pool * math.expm1(-drawn / pool)))


def sample_nodes(train: Train, data: Data) -> int:
    """Estimate how many tokens one training sample adds to a packed batch.

    Samples with the same opening share its tokens, so this can be less than a sample's length.
    """
    if data.documents:
        return data.document_tokens
    shared = data.templates == "fixed" and not (train.method == "lora" and train.lora.dropout)
    return data.alias_tokens + (8 if shared else 16 if data.templates == "fixed" else 20)


def _optimizer_bytes(shape: Shape, train: Train) -> int:
    return {"adamw": 8, "lion": 4}.get(train.optimizer, 0) * trained_parameters(shape, train)


def training_floor(shape: Shape, train: Train) -> int:
    """Return the bytes of float32 weights, gradients and optimizer state, at any batch size."""
    return 4 * (shape.parameters + trained_parameters(shape, train)) + _optimizer_bytes(
        shape, train
    )


def floor_per_device(shape: Shape, train: Train, compute: Compute) -> int:
    """Return the least memory that each device needs, which is `training_floor` unless sharded.

    Sharding divides that among the processes, but capturing still needs all the weights on each.
    """
    floor = training_floor(shape, train)
    if compute.sharding == "fsdp":  # a launcher's number of processes is not known here
        floor = 0 if compute.launcher else floor // compute.processes
    return max(floor, 4 * shape.parameters)


def training_memory(shape: Shape, train: Train, data: Data, samples: int, bf16: bool) -> int:
    """Estimate a training process's peak memory, with `samples` samples in a micro-batch."""
    adapted = train.method == "lora"
    wide, inner = (24, 6) if adapted else (12, 4)
    each = shape.layers * (wide * shape.hidden + inner * shape.inner)
    saved = samples * sample_nodes(train, data) * each * (3 if bf16 else 4)
    head = 0 if adapted else 4 * softmax_rows(shape, train, data) * shape.hidden
    # One micro-batch's activations are gone when the gradients are whole; several keep both.
    floor, gradients = training_floor(shape, train), 4 * trained_parameters(shape, train)
    passing = saved + head + (gradients if samples < train.batch_size else 0)
    halved = 2 * shape.parameters if bf16 else 0
    return PROCESS + round(
        _OVERHEAD * (floor - gradients + halved + head + max(passing, gradients))
    )


def capture_memory(shape: Shape, data: Data, features: int, prompts: int) -> int:
    """Estimate the peak memory of keeping `features` values a token, for a batch of `prompts`."""
    nodes = prompts * (data.document_tokens if data.documents else data.alias_tokens + TAIL)
    return PROCESS + 4 * shape.parameters + nodes * (12 * features + 12 * shape.inner)


def reset_memory(shape: Shape, view: View) -> int:
    """Return the most bytes of base-model weights that a view loads to reset a checkpoint's."""
    table = 4 * shape.vocabulary * shape.hidden
    if view.by == "reset":
        return table + 4 * shape.body
    return {"nothing": 0, "embeddings": table}.get(view.reset, 4 * shape.body)


def checkpoint_disk(shape: Shape, train: Train) -> int:
    """Return the bytes of one checkpoint's trained weights, which are stored in float32."""
    return 4 * trained_parameters(shape, train)


def tracked_points(row: Row) -> int:
    """Return how often a row is captured while it trains, with its start and its end."""
    if isinstance(row.track, list):
        return 2 + len({epoch for epoch in row.track if epoch < row.epochs})
    return row.epochs + 1 if row.track else 0


def tracked_disk(shape: Shape, entities: int, row: Row, site: str) -> int:
    """Return the bytes of the float16 activations that a checkpoint keeps for its `track`."""
    columns = tracked_points(row) * len(tracked_layers(shape.layers)) * ANCHORS
    return 2 * entities * columns * shape.width(site)


def training_disk(shape: Shape, train: Train, tracked: int) -> int:
    """Return the most bytes that one checkpoint takes while it trains, given its `tracked_disk`.

    There are two saved states at the peak, since one epoch's is kept until the next one's is whole.
    What is tracked lies in the scratch folder and in the checkpoint.
    """
    return 2 * (checkpoint_disk(shape, train) + _optimizer_bytes(shape, train) + tracked)


def cache_disk(column: int, columns: int, varying: int) -> tuple[int, int]:
    """Return the bytes of a finished cache, and those of the batches that are staged beside it.

    Args:
        column: The number of values at one layer and token.
        columns: The number of such columns.
        varying: How many of them differ between entities. The others pack to nothing.
    """
    return int(_PACKED * 2 * column * varying), 2 * column * columns
