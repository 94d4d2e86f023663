"""Compile a model's blocks and Adafactor, and keep the result only if it takes the eager step."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.anatomy import blocks
from recency.plumbing.errors import first_line
from recency.training.adafactor import Adafactor
from recency.training.step import Stepper

_SAMPLED = 4096  # values of each gradient; a whole second copy might not fit
_TOLERANCE = 1e-3  # beyond twice the eager step's own distance from float32
# Each batch has its own number of nodes. Random numbers come from the eager generator.
_compile = partial(torch.compile, dynamic=True, options={"fallback_random": True})


@contextmanager
def compiled(stepper: Stepper, batch: Sequence[Example]) -> Iterator[bool]:
    """Compile the training step until the context ends, unless that fails or changes the step.

    In bf16 the two steps round differently, so each is compared with the eager step in float32.

    Args:
        stepper: The model and optimizer to compile.
        batch: The examples on which to compare the compiled step with the eager one.

    Yields:
        Whether training is compiled. If it is not, the reason has been printed.
    """
    batch = batch[: -(-len(batch) // 3)]  # A whole one might not fit in float32.
    exact, eager = _trial(stepper, batch, "float32"), _trial(stepper, batch, stepper.precision)
    with ExitStack() as stack:
        try:
            stack.enter_context(_compiling(stepper))
            error = _distance(_trial(stepper, batch, stepper.precision), exact)
            agrees = error < _TOLERANCE + 2 * _distance(eager, exact)
            problem = "" if agrees else f"the step differs by {error:.1%}"
        except torch._dynamo.exc.TorchDynamoException as failure:
            problem = first_line(failure)
        if problem:
            stack.close()
            print(f"Training is not compiled: {problem}", file=sys.stderr)
        yield not problem


@contextmanager
def _compiling(stepper: Stepper) -> Iterator[None]:
    """Shadow the blocks' and the optimizer's methods with compiled ones until the context ends."""
    shadows: list[tuple[Any, str, Callable[..., Any]]] = [
        (block, "forward", partial(_in_training, block, _compile(block.forward), block.forward))
        for block in blocks(stepper.runner.model)
    ]
    if isinstance(optimizer := stepper.optimizer, Adafactor):
        names = ("squares", "scaled")
        shadows += [(optimizer, name, _compile(getattr(optimizer, name))) for name in names]
    with ExitStack() as stack:
        for part, name, method in shadows:
            setattr(part, name, method)
            stack.callback(delattr, part, name)
        yield


def _in_training(
    block: torch.nn.Module, fast: Callable, eager: Callable, *inputs: Any, **options: Any
) -> Any:
    """Run a block compiled in training mode only, since evaluation would need graphs of its own."""
    return (fast if block.training else eager)(*inputs, **options)


def _distance(trial: list[Tensor], exact: list[Tensor]) -> float:
    pairs = zip(trial, exact, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max())


def _trial(stepper: Stepper, batch: Sequence[Example], precision: str) -> list[Tensor]:
    """Return the loss, a sample of the gradient and Adafactor's statistics, and move no weight."""
    model, optimizer = stepper.runner.model, stepper.optimizer
    torch.manual_seed(0)
    model.train()
    usual, stepper.precision = stepper.precision, precision
    try:
        loss = stepper.gradient(batch)
    finally:
        stepper.precision = usual
        model.eval()
    grads = [weight.grad for weight in stepper.weights if weight.grad is not None]
    results = [loss, torch.cat([grad.flatten()[:: -(-grad.numel() // _SAMPLED)] for grad in grads])]
    if isinstance(optimizer, Adafactor):
        with torch.no_grad():
            noise = torch.randn_like(next(grad for grad in grads if grad.dim() == 2))
            row, column = optimizer.squares(noise)
            results += [row, column, *optimizer.scaled(noise, row, column)]
    optimizer.zero_grad()
    return results
