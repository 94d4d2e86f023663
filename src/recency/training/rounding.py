"""Keep attention in float32 for the models that bf16 would spoil.

Pythia's queries and keys are so large that rounding them makes a gradient that is mostly error.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from recency.corpus.encoding import Example
from recency.models.anatomy import sublayers
from recency.models.precision import autocast, in_float32, uses_bf16
from recency.models.runner import Runner
from recency.models.scoring import predict, run_targets

_SAMPLES = 16
_TOLERANCE = 0.1  # nats


@torch.no_grad()
def rounding_error(runner: Runner, examples: Sequence[Example]) -> float:
    """Return the root mean square change that bf16 makes to each token's loss, in nats."""
    losses = []
    for precision in ("float32", "bf16"):
        with autocast(runner.device, precision):
            done, rows, targets, _ = run_targets(runner, examples, False)
            losses.append(predict(runner, done, rows).losses(targets))
    return (losses[0] - losses[1]).square().mean().sqrt().item()


@contextmanager
def safe_attention(runner: Runner, examples: Sequence[Example], precision: str) -> Iterator[None]:
    """Keep attention in float32 until the context ends, if bf16 would spoil this model.

    It decides by the losses on a few of `examples`, and prints any departure from `precision`,
    which is the setting `train.precision`.
    """
    exempt = []
    if uses_bf16(runner.device, precision):
        error = rounding_error(runner, examples[:: -(-len(examples) // _SAMPLES)])
        if error > _TOLERANCE:
            exempt = sublayers(runner.model, "attention")
            print(f"bf16 moves losses by {error:.2f}, so attention stays float32.", file=sys.stderr)
    elif precision == "bf16":
        print("This device has no bf16 instructions, so training is float32.", file=sys.stderr)
    with in_float32(exempt, runner.device):
        yield


@contextmanager
def as_trained(runner: Runner, examples: Sequence[Example], precision: str) -> Iterator[None]:
    """Run forward passes in bf16 if `precision` names it, for a measurement that averages many."""
    with ExitStack() as stack:
        if precision == "bf16" and uses_bf16(runner.device, precision):
            stack.enter_context(safe_attention(runner, examples, precision))
            stack.enter_context(autocast(runner.device, precision))
        yield
