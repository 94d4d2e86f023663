"""A linear head and its cross-entropy in one step that never holds all logits.

The forward pass works through the hidden states in chunks and computes the gradients as it goes,
so the backward pass only has to scale them.
"""

from typing import Any

import torch
from torch import Tensor

from recency.models.precision import autocast, compute_dtype, rounded

# A CPU repacks the head for every chunk; on a GPU a chunk should be worth its kernel launches.
_CHUNK_LOGITS = {"cpu": 2**24}
_GPU_CHUNK_LOGITS = 2**27
_MIN_CHUNK_ROWS = 128
# A CPU makes a chunk's logits for this many tokens at a time, which then stay in its cache.
_TILE_TOKENS = {"cpu": 1024}


def head_loss(hidden: Tensor, weight: Tensor, nodes: Tensor, targets: Tensor) -> Tensor:
    """Return the summed cross-entropy of `targets[i]` under `hidden[nodes[i]] @ weight.T`.

    Args:
        hidden: The final hidden states, (node, hidden).
        weight: The head's weights, (vocabulary, hidden).
        nodes: The row of `hidden` that predicts each target, (target,). A row may predict several.
        targets: The row of `weight` of each token to predict, (target,). A negative one is padding.
    """
    low = compute_dtype(hidden.device) or weight.dtype
    with autocast(hidden.device, "float32"):
        return _HeadLoss.apply(hidden, weight, nodes, targets, low)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, nodes: Tensor, targets: Tensor, low: torch.dtype
    ) -> Tensor:
        counts = weight.new_zeros(len(hidden), 1)  # how many targets each node predicts
        counts.index_add_(0, nodes, (targets >= 0).to(counts.dtype)[:, None])
        d_hidden = torch.zeros_like(hidden, dtype=weight.dtype)
        d_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        ctx.gradients = d_hidden, d_weight
        budget = _CHUNK_LOGITS.get(hidden.device.type, _GPU_CHUNK_LOGITS)
        step = rounded(max(_MIN_CHUNK_ROWS, budget // len(weight)), hidden.device, low)
        chunks = [slice(start, start + step) for start in range(0, len(hidden), step)]
        method = _in_full_precision if low == weight.dtype else _in_low_precision
        return method(hidden.to(low), weight, nodes, targets, counts, chunks, d_hidden, d_weight)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if part is None else part.mul_(outer) for part in ctx.gradients)
        return *scaled, None, None, None


def _in_full_precision(
    states: Tensor,
    head: Tensor,
    nodes: Tensor,
    targets: Tensor,
    counts: Tensor,
    chunks: list[slice],
    d_hidden: Tensor,
    d_weight: Tensor | None,
) -> Tensor:
    """Return the loss, and add its gradients to `d_hidden` and `d_weight`.

    The loss is counts * logsumexp(logits) - logits[target], whose second term needs no matrix.
    """
    real, targets = (targets >= 0)[:, None], targets.clamp(min=0)
    rows, picked = head[targets] * real, states[nodes] * real
    loss = -(rows * picked).sum()
    d_hidden.index_add_(0, nodes, rows, alpha=-1)
    if d_weight is not None:
        d_weight.index_add_(0, targets, picked, alpha=-1)
    width = _TILE_TOKENS.get(states.device.type, len(head))
    tiles = [slice(start, start + width) for start in range(0, len(head), width)]
    for chunk in chunks:
        odds, tops, totals = zip(*(_odds(states[chunk] @ head[t].T) for t in tiles), strict=True)
        top = torch.stack(tops).amax(0)
        shares = (torch.stack(tops) - top).exp_()
        total = (shares * torch.stack(totals)).sum(0)
        loss += (counts[chunk] * (top + total.log())).sum()
        for tile, part, scale in zip(tiles, odds, counts[chunk] / total * shares, strict=True):
            d_hidden[chunk] += scale * (part @ head[tile])
            if d_weight is not None:
                d_weight[tile] += part.T @ (scale * states[chunk])
    return loss


def _in_low_precision(
    states: Tensor,
    weight: Tensor,
    nodes: Tensor,
    targets: Tensor,
    counts: Tensor,
    chunks: list[slice],
    d_hidden: Tensor,
    d_weight: Tensor | None,
) -> Tensor:
    """Do as `_in_full_precision` does, with the matrix products in the dtype of `states`.

    For a confident prediction the loss's two terms nearly cancel, and so do their gradients. They
    are therefore subtracted before anything is rounded, as they are under plain autocast.
    """
    # A softmax ignores what all rows of the head share. Pythia's share enough to put every logit
    # near 1,000, where bf16 counts in fours.
    head, loss = (weight - weight.mean(0)).to(states.dtype), weight.new_zeros(())
    real, targets = targets >= 0, targets.clamp(min=0)
    for chunk in chunks:
        logits = (states[chunk] @ head.T).to(weight.dtype)
        # Other chunks' targets get a weight of 0, since dropping them would make the host wait.
        rows = (nodes - chunk.start).clamp(0, len(logits) - 1)
        inside = (real & (rows + chunk.start == nodes)).to(loss.dtype)
        places = rows * len(head) + targets
        picked = logits.view(-1)[places]
        odds, top, total = _odds(logits)
        loss += (inside * (top[rows, 0] - picked + total[rows, 0].log())).sum()
        odds.mul_(counts[chunk] / total).view(-1).index_add_(0, places, inside, alpha=-1)
        d_logits = odds.to(head.dtype)
        d_hidden[chunk] += d_logits @ head
        if d_weight is not None:
            d_weight += d_logits.T @ states[chunk]
    return loss


def _odds(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Overwrite `logits` with exp(logit - top), and return that, each row's top and its sum."""
    top = logits.amax(1, keepdim=True)
    odds = logits.sub_(top).exp_()
    return odds, top, odds.sum(1, keepdim=True)
