"""A sample as a model was trained on it: its tokens, and which of them had a label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

NO_LABEL = -100


class Sample(NamedTuple):
    """One training sequence.

    Attributes:
        ids: Its token ids, (token,).
        labelled: Whether each token counted in the loss, (token,). The first never does, since
            nothing comes before it to predict it from.
    """

    ids: np.ndarray
    labelled: np.ndarray

    @classmethod
    def of(cls, ids: Sequence[int] | np.ndarray, labelled: object = True) -> "Sample":
        """Make a sample from ids and their (token,) flags; by default all tokens have a label."""
        tokens = np.array(ids, np.int32)
        return cls(tokens, np.asarray(labelled, bool) & (np.arange(len(tokens)) > 0))

    @classmethod
    def spanned(cls, ids: Sequence[int], spans: Sequence[Sequence[int]]) -> "Sample":
        """Make a sample from a log's `input_ids` and `labelled`."""
        labelled = np.zeros(len(ids), bool)
        for start, stop in spans:
            labelled[start:stop] = True
        return cls.of(ids, labelled)

    @property
    def key(self) -> bytes:
        """Bytes that are equal for two samples exactly when they teach the same."""
        return self.ids.tobytes() + self.labelled.tobytes()

    def spans(self) -> list[list[int]]:
        """Return the start and the stop of each run of labelled tokens, as a log holds them."""
        edges = np.diff(self.labelled, prepend=False, append=False)
        return np.flatnonzero(edges).reshape(-1, 2).tolist()

    def cut(self, most: int | None) -> "Sample":
        """Return the sample up to its `most`th labelled token, or all of it for None."""
        places = np.flatnonzero(self.labelled)
        if most is None or len(places) <= most:
            return self
        return Sample(self.ids[: places[most - 1] + 1], self.labelled[: places[most - 1] + 1])

    def body(self, tokenizer: PreTrainedTokenizerBase) -> slice:
        """Return the part between any padding, BOS and EOS at the ends, which its text shows."""
        ends = {tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id}
        inner = [at for at, token in enumerate(self.ids.tolist()) if token not in ends]
        return slice(inner[0], inner[-1] + 1) if inner else slice(0, len(self.ids))

    def text(self, tokenizer: PreTrainedTokenizerBase) -> str:
        """Decode the sample's `body`. Special tokens inside it are part of the text."""
        return decode(tokenizer, self.ids[self.body(tokenizer)])


def decode(tokenizer: PreTrainedTokenizerBase, ids: np.ndarray) -> str:
    """Turn (token,) ids into text, with special tokens and spaces left as they are."""
    return tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
