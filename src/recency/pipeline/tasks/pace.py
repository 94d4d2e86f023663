"""Measure how fast this device trains and probes, from a few timed steps on random blocks."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import transformers

from recency.corpus.encoding import Example
from recency.models.anatomy import Model
from recency.models.precision import autocast
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.plumbing.seeds import stream
from recency.probes.grid import Prober
from recency.settings import footprint
from recency.settings.footprint import Shape
from recency.settings.schema import Recipe
from recency.training.cross_entropy import head_loss
from recency.training.replay import replayed
from recency.training.step import Stepper, make_optimizer

_CPU_OPERATIONS = 5e10  # in one timed step, so that a plan takes seconds
_GPU_WEIGHTS = 2**28  # timed together, since what a step costs the host does not grow with depth
_TOKENS = 256


@dataclass(frozen=True)
class Pace:
    """The seconds that each unit of work takes, scaled up to the whole model.

    Attributes:
        body: The blocks' forward and backward passes, for each row of a packed batch.
        head: The same for the head and the loss.
        update: One optimizer step.
        cell: Probing one layer at one token.
    """

    body: float
    head: float
    update: float
    cell: float


def measure_pace(recipe: Recipe, shape: Shape, device: torch.device, threads: int) -> Pace:
    """Time the recipe's work on `device`, with `threads` threads if that is the CPU.

    Nothing is downloaded: it times Llama's blocks, with random weights at the sizes of `shape`.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return _measure(recipe, shape, device)
    finally:
        torch.set_num_threads(before)


def _measure(recipe: Recipe, shape: Shape, device: torch.device) -> Pace:
    train, data, rng = recipe.train, recipe.data, stream(0, "pace")

    def timed(work: Callable[[], object]) -> float:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            work()
            torch.zeros(1, device=device).item()  # waits for a GPU
            times.append(time.perf_counter() - start)
        return min(times)

    room = 0 if device.type == "cpu" else _GPU_WEIGHTS
    depth = min(shape.layers, max(1, room * shape.layers // shape.body))
    model = _blocks(recipe, shape, depth, device)
    stepper = Stepper(
        Runner(model),
        make_optimizer(model, train, {}),
        ProcessGroup(device),
        precision=train.precision,
    )
    nodes, count = footprint.sample_nodes(train, data), train.batch_size
    if device.type == "cpu":
        count = min(count, max(8, int(_CPU_OPERATIONS * shape.layers / (6 * shape.body * nodes))))
    batch = [
        Example(row, range(0), 0) for row in rng.integers(_TOKENS, size=(count, nodes + 1)).tolist()
    ]
    with replayed(stepper, [batch]):
        body = timed(lambda: stepper.gradient(batch)) / (count * nodes * depth)
        update = (timed(stepper.clip) + timed(stepper.optimizer.step)) / depth

    rows = footprint.softmax_rows(shape, train, data)
    some = min(rows, 2048 if device.type == "cpu" else rows)
    head = torch.randn(some, shape.hidden, device=device, requires_grad=train.method == "full")
    hidden = torch.randn(count * nodes, shape.hidden, device=device, requires_grad=True)
    places = torch.arange(len(hidden), device=device)

    def loss() -> None:
        with autocast(device, train.precision):
            head_loss(hidden / shape.hidden, head, places, places % some).backward()

    tables = 0.0
    if train.method == "full":
        tables = (shape.parameters - shape.body) * rows / shape.vocabulary
    entities = min(data.entities, 2000)
    prober = Prober(recipe.probe, device=device.type)
    task = prober.task(np.resize(["D1", "D2"], entities), "D1", "D2")
    column = rng.standard_normal((entities, shape.hidden), np.float32)
    cell = timed(lambda: prober.fit(column, task.late, task.masks(nested=True)))
    return Pace(
        body * shape.layers,
        timed(loss) / len(hidden) * rows / some,
        update * shape.layers * (1 + tables / shape.body),
        cell * data.entities / entities,
    )


def _blocks(recipe: Recipe, shape: Shape, depth: int, device: torch.device) -> Model:
    heads = max(1, shape.hidden // 64)
    config = transformers.LlamaConfig(
        vocab_size=_TOKENS,
        hidden_size=shape.hidden // heads * heads,
        intermediate_size=shape.inner,
        num_hidden_layers=depth,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2 if heads % 2 == 0 else heads,
        head_dim=min(64, shape.hidden // 2 * 2),
    )
    with device:
        model = transformers.LlamaForCausalLM(config)
    if recipe.train.method == "lora":
        from recency.training.lora import add_adapter

        model = add_adapter(model, recipe.train.lora, 0)
    return model.train()
