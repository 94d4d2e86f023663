"""A sample as a model was trained on it: its tokens, and which of them had a label."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.corpus.encoding import default_bos

LOG_FORMAT = 2
NO_LABEL = -100
CHARACTERS_PER_TOKEN = 32  # at most, so that a book is not held or tokenised whole
_BATCH = 256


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


def held_out_path(log: Path) -> Path:
    """Return the path of the file of never-trained samples that belongs beside a log."""
    return log.with_name(f"{log.name.partition('.jsonl')[0]}.held-out.jsonl")


def cut_texts(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], max_tokens: int
) -> Iterator[str | None]:
    """Yield each text up to its `max_tokens`th token, or None if it has fewer than two tokens."""
    start = len(default_bos(tokenizer))
    for at in range(0, len(texts), _BATCH):
        part = [text[: max_tokens * CHARACTERS_PER_TOKEN] for text in texts[at : at + _BATCH]]
        spans = tokenizer(
            part, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        for text, offsets in zip(part, spans["offset_mapping"], strict=True):
            if start + len(offsets) > max_tokens:
                text = text[: offsets[max_tokens - start - 1][1]]
            yield text if start + len(offsets) >= 2 else None


def encode_texts(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], max_tokens: int
) -> list[Sample]:
    """Encode texts with one BOS, if the tokenizer adds one by default, no EOS and all labels."""
    start, samples = default_bos(tokenizer), []
    for at in range(0, len(texts), _BATCH):
        part = list(texts[at : at + _BATCH])
        for ids in tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"]:
            samples.append(Sample.of((ids if ids[:1] == start else start + ids)[:max_tokens]))
    return samples


def translate(
    samples: Sequence[Sample], source: PreTrainedTokenizerBase, target: PreTrainedTokenizerBase
) -> list[Sample]:
    """Give samples to a model with another tokenizer, keeping the labels on the same text.

    A sample whose ids mean the same to both is kept. Otherwise each of its labelled and unlabelled
    stretches is encoded anew.
    """
    known: Mapping[str, int] = target.get_vocab()
    foreign = {at for token, at in source.get_vocab().items() if known.get(token) != at}

    def anew(sample: Sample) -> Sample:
        edges = np.flatnonzero(np.diff(sample.labelled)) + 1
        edges = edges[edges > 1]  # the first token, which has no label, stays with its word
        texts = [decode(source, part) for part in np.split(sample.ids, edges)]
        parts = target(texts, add_special_tokens=False)["input_ids"]
        flags = np.repeat(sample.labelled[[1, *edges]], list(map(len, parts)))
        return Sample.of([token for part in parts for token in part], flags)

    return [s if foreign.isdisjoint(s.ids.tolist()) else anew(s) for s in samples]
