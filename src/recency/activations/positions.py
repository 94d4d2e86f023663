"""Which layers and tokens a cache keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recency.corpus.encoding import Example, encode
from recency.corpus.store import Corpus
from recency.corpus.templates import probe_prompt
from recency.plumbing.errors import RecencyError
from recency.recipe.layers import select
from recency.recipe.schema import Capture


@dataclass(frozen=True)
class Frame:
    """The labels of a cache's layer and token axes."""

    depth: int
    layers: list[int]
    tokens: list[int]
    texts: list[str]
    varies: list[bool]  # false before the alias, where all entities are alike
    last_token: int  # the prompt's last, whether it is kept or not


def anchors(example: Example) -> list[int]:
    """The alias's last token, the one that closes it, and the prompt's last."""
    return [example.alias.stop - 1, example.alias.stop, example.answer - 1]


def prompt_frame(
    tokenizer: Any,
    examples: Sequence[Example],
    depth: int,
    layers: Sequence[int] | str,
    tokens: Sequence[int] | str,
) -> tuple[Frame, np.ndarray]:
    """The frame of prompts that differ in their alias alone, and each one's positions."""
    first = examples[0]
    if any((e.alias, len(e.tokens)) != (first.alias, len(first.tokens)) for e in examples):
        raise RecencyError("Aliases differ in length inside this prompt. Choose another prompt.")
    kept = select(tokens, len(first.tokens), "token")
    if kept[-1] < first.alias.start:
        raise RecencyError(f"Keep a token from {first.alias.start} on: the alias starts there.")
    texts = [
        f"[alias {at - first.alias.start + 1}]"
        if at in first.alias
        else tokenizer.decode(first.tokens[at : at + 1])
        for at in kept
    ]
    varies = [at >= first.alias.start for at in kept]
    frame = Frame(depth, select(layers, depth, "layer"), kept, texts, varies, first.answer - 1)
    return frame, np.tile(kept, (len(examples), 1))


def check_capture(capture: Capture, corpus: Corpus, tokenizer: Any, depth: int) -> None:
    """Refuse now a prompt, layer or token that would fail only after training."""
    examples = encode(tokenizer, probe_prompt(capture.prompt), corpus.entities["alias"].tolist())
    prompt_frame(tokenizer, examples, depth, capture.layers, capture.tokens)
