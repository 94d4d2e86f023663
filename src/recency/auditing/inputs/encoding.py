"""Turn plain documents into samples, and give samples to a model with another tokenizer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.corpus.encoding import CHARACTERS_PER_TOKEN, default_bos
from recency.recording.samples import Sample, decode

_CHARACTERS = 2**18  # that are tokenised together


def _in_parts(texts: Iterable[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for text in texts:
        part.append(text)
        if (size := size + len(text)) >= _CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part


def cut_texts(
    tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], max_tokens: int
) -> Iterator[str | None]:
    """Yield each text up to its `max_tokens`th token, or None if it has fewer than two tokens."""
    start = len(default_bos(tokenizer))
    for part in _in_parts(text[: max_tokens * CHARACTERS_PER_TOKEN] for text in texts):
        spans = tokenizer(
            part, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        for text, offsets in zip(part, spans["offset_mapping"], strict=True):
            if start + len(offsets) > max_tokens:
                text = text[: offsets[max_tokens - start - 1][1]]
            yield text if start + len(offsets) >= 2 else None


def encode_texts(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], max_tokens: int | None
) -> list[Sample]:
    """Encode texts with one BOS, if the tokenizer adds one by default, no EOS and all labels."""
    start, samples = default_bos(tokenizer), []
    for part in _in_parts(texts):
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
