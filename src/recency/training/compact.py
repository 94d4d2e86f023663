"""Train just the embedding and head rows of a restricted vocabulary.

No other row gets a gradient, so leaving them out changes no step. It saves a small model most of
its optimizer's work.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from recency.corpus.encoding import Example


@dataclass(frozen=True)
class Compact:
    ids: dict[int, int] | None  # token -> row
    full_rows: dict[Tensor, int]  # the height of the matrix that each short one stands for

    def translate(self, examples: Sequence[Example]) -> list[Example]:
        if (ids := self.ids) is None:
            return list(examples)
        return [replace(e, tokens=[ids[token] for token in e.tokens]) for e in examples]


@contextmanager
def compacted(model: Any, vocabulary: Sequence[int] | None) -> Iterator[Compact]:
    """Inside, the model knows only `vocabulary`, renumbered; afterwards it is whole again."""
    if vocabulary is None:
        yield Compact(None, {})
        return
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    ids = {token: row for row, token in enumerate(vocabulary)}
    rows = torch.tensor(vocabulary, device=embedding.weight.device)
    # Tied weights are one parameter and stay one.
    weights: set[nn.Parameter] = {*embedding.parameters(), *head.parameters()}
    whole = {weight: weight.data for weight in weights}
    padding = embedding.padding_idx
    embedding.padding_idx = ids.get(padding)
    for weight, data in whole.items():
        weight.data = data[rows]
    try:
        yield Compact(ids, {weight: len(data) for weight, data in whole.items()})
    finally:
        embedding.padding_idx = padding
        for weight, data in whole.items():
            data[rows] = weight.data
            weight.data, weight.grad = data, None
