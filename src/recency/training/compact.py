"""Train just the embedding and head rows of a restricted vocabulary.

No other row gets a gradient, so leaving them out changes no step. It saves a small model most of
its optimizer's work. Weight decay alone reaches the other rows, and they get it all at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from recency.models.anatomy import Model


class Compact:
    """Shortens a model's embedding and head to the rows of some tokens, and puts them back.

    While it is short, the model still takes its own token ids, which a second table or a router may
    read too. Its logits are in the order of `vocabulary`.

    Args:
        model: The model, which `shorten` changes in place.
        vocabulary: The token ids to keep. With None, nothing is shortened.
    """

    def __init__(self, model: Model, vocabulary: Sequence[int] | None) -> None:
        self._embedding = embedding = model.get_input_embeddings()
        self._padding, self._hook = embedding.padding_idx, None
        self._vocabulary = list(vocabulary or [])
        self._rows = torch.tensor(
            self._vocabulary, dtype=torch.long, device=embedding.weight.device
        )
        self._places = self._rows.new_zeros(len(embedding.weight))  # row 0 for padding
        self._places[self._rows] = torch.arange(len(self._rows), device=self._rows.device)
        # Tied weights are one parameter and stay one.
        weights = {*embedding.parameters(), *model.get_output_embeddings().parameters()}
        self._whole = {} if vocabulary is None else {weight: weight.data for weight in weights}
        self._left: Mapping[Tensor, float] = {}
        # The height of the matrix that each short one stands for.
        self.full_rows: dict[Tensor, int] = {w: len(data) for w, data in self._whole.items()}

    def shorten(self) -> None:
        """Replace the embedding's and the head's weights by the vocabulary's rows."""
        if self._whole:
            padded = self._padding in self._vocabulary
            self._embedding.padding_idx = self._vocabulary.index(self._padding) if padded else None
            self._hook = self._embedding.register_forward_pre_hook(
                lambda _, inputs: self._places[inputs[0]]
            )
        for weight, data in self._whole.items():
            weight.data = data[self._rows]

    def decay(self, left: Mapping[Tensor, float]) -> None:
        """Note the share of each weight that decay has left since training began."""
        self._left = left

    def restore(self) -> None:
        """Put the trained rows back among the others."""
        self._embedding.padding_idx = self._padding
        if self._hook:
            self._hook.remove()
        for weight, data in self._whole.items():
            whole = data * self._left[weight] if weight in self._left else data
            whole[self._rows] = data[self._rows] = weight.data
            weight.data, weight.grad = whole, None

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Give the model all its rows back until the context ends."""
        self.restore()
        try:
            yield
        finally:
            self.shorten()


@contextmanager
def compacted(model: Model, vocabulary: Sequence[int] | None) -> Iterator[Compact]:
    """Shorten the model's embedding and head to `vocabulary` until the context ends."""
    compact = Compact(model, vocabulary)
    compact.shorten()
    try:
        yield compact
    finally:
        compact.restore()
