"""Train just the embedding and head rows of a restricted vocabulary.

No other row gets a gradient, so leaving them out changes no step. It saves a small model most of
its optimizer's work.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from recency.corpus.encoding import Example


class Compact:
    """Shortens a model's embedding and head to `vocabulary`, renumbered; None shortens nothing."""

    def __init__(self, model: Any, vocabulary: Sequence[int] | None) -> None:
        self._embedding = embedding = model.get_input_embeddings()
        self._padding = embedding.padding_idx
        self._ids = None if vocabulary is None else {t: row for row, t in enumerate(vocabulary)}
        self._rows = torch.tensor(vocabulary or [], device=embedding.weight.device)
        # Tied weights are one parameter and stay one.
        weights = {*embedding.parameters(), *model.get_output_embeddings().parameters()}
        self._whole = {} if vocabulary is None else {weight: weight.data for weight in weights}
        # The height of the matrix that each short one stands for.
        self.full_rows: dict[Tensor, int] = {w: len(data) for w, data in self._whole.items()}

    def translate(self, examples: Sequence[Example]) -> list[Example]:
        """`examples` in the short model's token numbers."""
        if (ids := self._ids) is None:
            return list(examples)
        return [replace(e, tokens=[ids[token] for token in e.tokens]) for e in examples]

    def shorten(self) -> None:
        """Keep just the vocabulary's rows."""
        if self._ids is not None:
            self._embedding.padding_idx = self._ids.get(self._padding)
        for weight, data in self._whole.items():
            weight.data = data[self._rows]

    def restore(self) -> None:
        """Put the trained rows back among the others."""
        self._embedding.padding_idx = self._padding
        for weight, data in self._whole.items():
            data[self._rows] = weight.data
            weight.data, weight.grad = data, None

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Inside, the model knows every token again."""
        self.restore()
        try:
            yield
        finally:
            self.shorten()


@contextmanager
def compacted(model: Any, vocabulary: Sequence[int] | None) -> Iterator[Compact]:
    """Inside, the model knows only `vocabulary`, renumbered; afterwards it is whole again."""
    compact = Compact(model, vocabulary)
    compact.shorten()
    try:
        yield compact
    finally:
        compact.restore()
