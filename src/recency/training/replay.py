"""Record one forward and backward pass as a CUDA graph, and replay it for each batch of an epoch.

A small model's kernels take longer to launch than to run, and a graph launches them all at once. It
has fixed shapes, so every batch is padded to the epoch's largest. The optimizer stays outside it.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.anatomy import has_dropout
from recency.models.packing import Tree, pack, run_tree
from recency.models.precision import autocast
from recency.models.scoring import find_targets
from recency.training.step import Stepper, packed_loss

Batch = Sequence[Example]
_MOST_PADDING = 1.5  # the largest batch's nodes over the median batch's


class _Inputs(NamedTuple):
    """A batch as tensors that padding with -1 for a target, and 0 for the rest, does not change."""

    tokens: Tensor
    positions: Tensor
    owners: Tensor  # a sequence that passes through each node
    paths: Tensor
    rows: Tensor
    targets: Tensor


class Replay:
    """Computes the gradient of any one of `batches` in tensors that keep their shapes and places.

    Attributes:
        padding: How many times the median batch's nodes every pass has.
    """

    def __init__(self, stepper: Stepper, batches: Sequence[Batch]) -> None:
        self._stepper = stepper
        shapes = [[part.shape for part in self._inputs(batch)] for batch in batches]
        largest = [np.max(sizes, axis=0).tolist() for sizes in zip(*shapes, strict=True)]
        device = stepper.runner.device
        self._fixed = _Inputs(*(torch.zeros(s, dtype=torch.long, device=device) for s in largest))
        self.padding = len(self._fixed.tokens) / np.median([shape[0][0] for shape in shapes])

    def _inputs(self, batch: Batch) -> _Inputs:
        runner = self._stepper.runner
        tree = pack([example.tokens[:-1] for example in batch], runner.device)
        rows, targets, _ = find_targets(runner, batch, self._stepper.answer_only, tree.paths)
        owners = tree.slots // tree.paths.shape[1]
        return _Inputs(tree.tokens, tree.positions, owners, tree.paths, rows, targets)

    def load(self, batch: Batch) -> None:
        """Make `batch` the one that the next pass reads."""
        for fixed, part in zip(self._fixed, self._inputs(batch), strict=True):
            fixed.fill_(-1 if fixed is self._fixed.targets else 0)
            fixed[tuple(map(slice, part.shape))] = part

    def run(self) -> Tensor:
        """Set the weights' gradients to those of the loaded batch's mean loss, and return that."""
        stepper, (tokens, positions, owners, paths, rows, targets) = self._stepper, self._fixed
        runner = stepper.runner
        tree = Tree(tokens, positions, paths, owners * paths.shape[1] + positions)
        stepper.optimizer.zero_grad()
        with autocast(runner.device, stepper.precision):
            hidden = run_tree(runner.model.base_model, tree)
            loss = packed_loss(runner, hidden, rows, targets, stepper.answer_only)
        (mean := loss / (targets >= 0).sum()).backward()
        return mean.detach()


@contextmanager
def replayed(stepper: Stepper, batches: Sequence[Batch]) -> Iterator[bool]:
    """Have `stepper` replay a graph for `batches` until the context ends, where that is possible.

    The weights must stay where they are meanwhile. The graph's memory is freed at the end.

    Yields:
        Whether a graph is replayed. If not, the stepper works as it does outside the context.
    """
    runner = stepper.runner
    whole = stepper.processes.size == 1 and not stepper.micro_batch
    # On ROCm a captured backward pass can hang (pytorch issue 196397).
    has_graphs = runner.device.type == "cuda" and not torch.version.hip
    # A model that drops whole layers draws on the host, and a graph would keep its first draw.
    if not (whole and has_graphs and runner.packed and not has_dropout(runner.model)):
        yield False
        return
    try:
        stepper.graph = _recorded(stepper, batches)
        yield stepper.graph is not None
    finally:
        stepper.graph = None
        stepper.optimizer.zero_grad()
        torch.cuda.empty_cache()


def _recorded(stepper: Stepper, batches: Sequence[Batch]) -> Callable[[Batch], Tensor] | None:
    """Return what replaces `Stepper.gradient`, or None if a graph fails or would be wasteful."""
    replay = Replay(stepper, batches)
    if replay.padding > _MOST_PADDING:
        return None
    replay.load(batches[0])
    # Libraries set up their workspaces for each stream, which must not happen while it records.
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):
            if not _can_record(replay):
                return None
            stepper.optimizer.zero_grad()
            with torch.cuda.graph(graph, stream=side):
                loss = replay.run()
    except Exception:  # If the fault is the model's own, the eager step will raise it again.
        return None
    finally:
        torch.cuda.current_stream().wait_stream(side)

    def gradient(batch: Batch) -> Tensor:
        replay.load(batch)
        graph.replay()
        return loss.clone()

    return gradient


def _can_record(replay: Replay) -> bool:
    """Run the pass, which also warms it up, and return False or raise if no graph can hold it.

    The host must never wait for a value, as it does to route among experts. The pass must also
    leave half of the memory free, since a graph does not lend its own to the optimizer.
    """
    torch.cuda.empty_cache()
    replay.run()
    if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
        return False
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        replay.run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True
