"""A linear head and its cross-entropy in one step that never holds all logits."""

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


def _odds(states: Tensor, head: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """exp(logit - top) for each token, the top logit of each row, and the sum of its odds."""
    logits = (states @ head.T).to(torch.promote_types(head.dtype, torch.float32))
    top = logits.amax(1, keepdim=True)
    odds = logits.sub_(top).exp_()
    return odds.to(head.dtype), top, odds.sum(1, keepdim=True)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, nodes: Tensor, targets: Tensor, low: torch.dtype
    ) -> Tensor:
        # A softmax ignores what all rows of the head share. Pythia's share enough to put every
        # logit near 1,000, where bf16 counts in fours.
        head = weight if low == weight.dtype else (weight - weight.mean(0)).to(low)
        states = hidden.to(low)
        counts = torch.zeros(len(hidden), 1, dtype=weight.dtype, device=weight.device)
        counts.index_add_(0, nodes, counts.new_ones(len(nodes), 1))
        # The loss is counts * logsumexp(logits) - logits[target]; the second term needs no matrix.
        rows, picked = head[targets].to(weight.dtype), states[nodes].to(weight.dtype)
        loss = -(rows * picked).sum()
        d_hidden = torch.zeros_like(hidden, dtype=weight.dtype).index_add_(0, nodes, rows, alpha=-1)
        d_weight = None
        if ctx.needs_input_grad[1]:
            d_weight = torch.zeros_like(weight).index_add_(0, targets, picked, alpha=-1)
        budget = _CHUNK_LOGITS.get(hidden.device.type, _GPU_CHUNK_LOGITS)
        step = rounded(max(_MIN_CHUNK_ROWS, budget // len(weight)), hidden.device, low)
        width = _TILE_TOKENS.get(hidden.device.type, len(head))
        tiles = [slice(start, start + width) for start in range(0, len(head), width)]
        for start in range(0, len(hidden), step):
            chunk = slice(start, start + step)
            odds, tops, totals = zip(*(_odds(states[chunk], head[t]) for t in tiles), strict=True)
            top = torch.stack(tops).amax(0)
            shares = (torch.stack(tops) - top).exp_()
            total = (shares * torch.stack(totals)).sum(0)
            loss += (counts[chunk] * (top + total.log())).sum()
            for tile, own, scale in zip(tiles, odds, counts[chunk] / total * shares, strict=True):
                d_hidden[chunk] += scale * (own @ head[tile])
                if d_weight is not None:
                    d_weight[tile] += own.T @ (scale * states[chunk]).to(low)
        ctx.gradients = d_hidden, d_weight
        return loss

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if part is None else part.mul_(outer) for part in ctx.gradients)
        return *scaled, None, None, None


def head_loss(hidden: Tensor, weight: Tensor, nodes: Tensor, targets: Tensor) -> Tensor:
    """The summed cross-entropy of `targets[i]` under the logits `hidden[nodes[i]] @ weight.T`."""
    low = compute_dtype(hidden.device) or weight.dtype
    with autocast(hidden.device, "float32"):
        return _HeadLoss.apply(hidden, weight, nodes, targets, low)
