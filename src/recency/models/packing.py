"""Run a batch of token sequences as one prefix tree, with no padding.

Sequences that begin alike share nodes, so a template's opening runs once per batch. Every layer
but attention works on the flat list of nodes; attention gathers each sequence's own path.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from recency.models.precision import autocast, rounded
from recency.plumbing.devices import send

ATTENTION = "recency_packed"
_SHORT = 32  # tokens; up to this length a CPU attends faster by plain products in bf16


@dataclass
class Past:
    """What earlier passes computed for a batch whose sequences grow, so that no node runs twice.

    Attributes:
        nodes: Each node so far, by its parent and its token.
        states: Their queries, keys and values, in the order in which the blocks attend.
        rows: Their final hidden states, (node, hidden), once there are any.
    """

    nodes: dict[tuple[int, int], int] = field(default_factory=dict)
    states: deque[Sequence[Tensor]] = field(default_factory=deque)
    rows: Tensor | None = None

    def joined(self, states: Sequence[Tensor]) -> Sequence[Tensor]:
        """Put the next block's earlier queries, keys and values before these, and keep them all."""
        if self.rows is not None:
            states = [
                torch.cat(pair, 2) for pair in zip(self.states.popleft(), states, strict=True)
            ]
        self.states.append(states)
        return states


@dataclass(frozen=True)
class Tree:
    """A batch of sequences as a flat list of nodes, one for each distinct prefix.

    Attributes:
        tokens: Each node's token id, (node,).
        positions: Each node's position in its sequences, (node,).
        paths: The node of each token, (sequence, token). It is 0 past a sequence's end.
        slots: For each node, one place in the flattened `paths` that holds it, (node,).
        past: Earlier nodes, if any. `paths` leads through them too, and numbers them first.
    """

    tokens: Tensor
    positions: Tensor
    paths: Tensor
    slots: Tensor
    past: Past | None = None


def pack(
    sequences: Sequence[Sequence[int]],
    device: torch.device,
    share: bool = True,
    rows: int = 0,
    past: Past | None = None,
) -> Tree:
    """Merge a batch into a prefix tree on `device`.

    Args:
        sequences: The token ids of each sequence.
        device: Where the tree's tensors go.
        share: Whether sequences that begin alike share nodes. Under dropout they must not.
        rows: The least number of nodes. Spare ones are added to make it up.
        past: The nodes that have been run already, which are left out.
    """
    width = max(map(len, sequences))
    paths = np.zeros((len(sequences), width), dtype=np.int64)
    nodes = past.nodes if past else {}
    done = 0 if past is None or past.rows is None else len(past.rows)
    tokens: list[int] = []
    slots: list[int] = []
    for row, sequence in enumerate(sequences):
        node, path = -1 if share else -1 - row, []
        for position, token in enumerate(sequence):
            node = nodes.setdefault((node, token), done + len(tokens))
            if node == done + len(tokens):
                tokens.append(token)
                slots.append(row * width + position)
            path.append(node)
        paths[row, : len(sequence)] = path
    # Spare nodes repeat the first. No path leads through them, so they get no gradient.
    spare = rounded(max(len(tokens), rows), device) - len(tokens)
    where = np.array(slots + slots[:1] * spare)
    on = partial(send, device=device)
    return Tree(on(tokens + tokens[:1] * spare), on(where % width), on(paths), on(where), past)


def along_paths(states: Tensor, paths: Tensor, dtype: torch.dtype) -> Tensor:
    """Lay out the nodes' queries, keys or values as a padded batch.

    The backward pass sums a shared node's gradients. An embedding does that in a fixed order, where
    indexing would use atomic additions. It sums in its table's dtype, so the table is float32.

    Args:
        states: One vector for each attention head and node, (1, head, node, width).
        paths: The node of each token, (sequence, token).
        dtype: The dtype of the result, which is (sequence, head, token, width).
    """
    nodes = states[0].transpose(0, 1).to(torch.promote_types(dtype, torch.float32))
    gathered = F.embedding(paths, nodes.flatten(1)).to(dtype)
    return gathered.unflatten(2, nodes.shape[1:]).transpose(1, 2)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    recency_tree: Tree,
    scaling: float | None = None,
    dropout: float = 0.0,
    **options: Any,
) -> tuple[Tensor, None]:
    """Run causal attention along each sequence's path. transformers calls this in each block."""
    if any(options.get(name) is not None for name in ("softcap", "s_aux")):
        raise NotImplementedError("packed attention is plain causal attention only")
    width, dtype = recency_tree.paths.shape[1], value.dtype
    window = options.get("sliding_window") or width
    attend = _fused
    if query.device.type == "cpu" and dtype == torch.bfloat16:
        # A CPU's fused kernel is several times slower in bf16 than in float32.
        attend, dtype = (_by_products, dtype) if width <= _SHORT else (_fused, torch.float32)
    past, own = recency_tree.past, (query, key, value)
    states = past.joined(own) if past else own
    # Slots past a sequence's end come after its real tokens, so the causal mask hides them.
    with autocast(query.device, "float32"):
        mixed = attend(states, recency_tree.paths, dtype, window, scaling, dropout)
    return mixed.flatten(0, 1).index_select(0, recency_tree.slots).to(value.dtype)[None], None


def _visible(queries: int, keys: int, window: int, device: torch.device) -> Tensor:
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril().triu(1 - window)


def _fused(
    states: Sequence[Tensor],
    paths: Tensor,
    dtype: torch.dtype,
    window: int,
    scaling: float | None,
    dropout: float,
) -> Tensor:
    """Attend with torch's kernel, and return (sequence, token, head, width)."""
    query, key, value = (along_paths(part, paths, dtype) for part in states)
    width = paths.shape[1]
    band = _visible(width, width, window, paths.device) if window < width else None
    return F.scaled_dot_product_attention(
        query,
        key,
        value,
        dropout_p=dropout,
        scale=scaling,
        attn_mask=band,
        is_causal=band is None,
        enable_gqa=key.shape[1] != query.shape[1],
    ).transpose(1, 2)


def _by_products(
    states: Sequence[Tensor],
    paths: Tensor,
    dtype: torch.dtype,
    window: int,
    scaling: float | None,
    dropout: float,
) -> Tensor:
    """Do as `_fused` does, in two matrix products for all the heads that share their keys."""
    width = paths.shape[1]
    query = along_paths(states[0], paths, dtype)
    key, value = (along_paths(s, F.pad(paths, (0, _SHORT - width)), dtype) for s in states[1:])
    scores = query.reshape(*key.shape[:2], -1, query.shape[-1]) @ key.mT
    scores = scores.view(*query.shape[:3], _SHORT).float() * (scaling or query.shape[-1] ** -0.5)
    hidden = ~_visible(width, _SHORT, window, paths.device)
    shares = F.dropout(scores.masked_fill(hidden, -torch.inf).softmax(-1), dropout).to(dtype)
    mixed = shares.view(*key.shape[:2], -1, _SHORT) @ value
    return mixed.view(*query.shape[:3], -1).transpose(1, 2)


AttentionInterface.register(ATTENTION, _attend)


@contextmanager
def _packed_attention(config: PreTrainedConfig) -> Iterator[None]:
    before = config._attn_implementation
    config._attn_implementation = ATTENTION
    try:
        yield
    finally:
        config._attn_implementation = before


def run_tree(body: PreTrainedModel, tree: Tree) -> Tensor:
    """Return the final hidden states, (node, hidden), of `body`, a model without its head."""
    with _packed_attention(body.config):
        output = body(
            input_ids=tree.tokens[None],
            position_ids=tree.positions[None],
            use_cache=False,
            recency_tree=tree,
        )
    rows = output.last_hidden_state[0]
    if tree.past:
        rows = tree.past.rows = (
            rows if tree.past.rows is None else torch.cat([tree.past.rows, rows])
        )
    return rows
