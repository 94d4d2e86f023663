"""Find the answers in a sample: what follows an unlabelled prompt, or a chat's assistant turns."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from recency.recording.samples import Sample

_SLOT = "xqzx"  # It stands for the content of a turn.


def pieces(tokenizer: PreTrainedTokenizerBase, ids: np.ndarray) -> Iterator[str]:
    """Yield each token's text. One that only begins a character has none."""
    stream, backend = DecodeStream(skip_special_tokens=False), tokenizer.backend_tokenizer
    return (stream.step(backend, token) or "" for token in ids.tolist())


def answer_pattern(tokenizer: PreTrainedTokenizerBase) -> re.Pattern[str] | None:
    """Return what finds each answer, with its end-of-turn mark, in the text of a conversation."""
    turns = [{"role": role, "content": _SLOT} for role in ("user", "assistant") * 2]
    with suppress(Exception):  # There may be no template, and one is a program that can raise.
        asked, opened, whole = (
            str(tokenizer.apply_chat_template(part, tokenize=False, add_generation_prompt=opens))
            for part, opens in ((turns[:1], False), (turns[:1], True), (turns, False))
        )
        _, before, between, _, after = whole.split(_SLOT)
        opening = opened.removeprefix(asked)
        opening = (opening if opening.strip() and opening in before else before).rstrip(" ")
        if opening.strip() and (closing := after.strip() or between.strip()):
            return re.compile(f"{re.escape(opening)}(.+?(?:{re.escape(closing)}|$))", re.S)
    return None


def answer_spans(
    sample: Sample, tokenizer: PreTrainedTokenizerBase, pattern: re.Pattern[str] | None
) -> list[list[int]]:
    """Return the start and the stop, in tokens, of each of a sample's answers."""
    if not sample.labelled[1:2].all():
        return sample.spans()
    if pattern is None:
        return []
    parts = list(pieces(tokenizer, sample.ids))
    ends = np.cumsum(list(map(len, parts)))
    return [
        [int(np.searchsorted(ends, start, "right")), int(np.searchsorted(ends, stop)) + 1]
        for start, stop in (found.span(1) for found in pattern.finditer("".join(parts)))
    ]
