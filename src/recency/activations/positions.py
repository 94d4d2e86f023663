"""Work out which layers and tokens a cache keeps, and how they are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recency.corpus.encoding import Example, encode
from recency.corpus.store import Corpus
from recency.corpus.templates import probe_prompt
from recency.plumbing.errors import RecencyError
from recency.settings.layers import select
from recency.settings.schema import Capture

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class Frame:
    """The labels of a cache's layer and token axes.

    Attributes:
        depth: The number of blocks in the model, kept or not.
        layers: The blocks that are kept, counted from 0.
        tokens: The token positions that are kept.
        texts: The text at each kept position, or a placeholder such as "[alias 1]".
        varies: Whether each kept position differs between entities, as from the alias on.
        last_token: The position of the prompt's last token, whether it is kept or not.
    """

    depth: int
    layers: list[int]
    tokens: list[int]
    texts: list[str]
    varies: list[bool]
    last_token: int


def anchors(example: Example) -> list[int]:
    """Return three positions: the alias's last token, the token after it, and the prompt's last."""
    return [example.alias.stop - 1, example.alias.stop, example.answer - 1]


def prompt_frame(
    tokenizer: "PreTrainedTokenizerBase",
    examples: Sequence[Example],
    depth: int,
    layers: Sequence[int] | str,
    tokens: Sequence[int] | str,
) -> tuple[Frame, np.ndarray]:
    """Resolve a choice of layers and tokens for prompts that differ only in their alias.

    Args:
        tokenizer: The tokenizer that encoded `examples`.
        examples: One prompt for each entity. Their aliases must all take the same positions.
        depth: The number of blocks in the model.
        layers: The blocks to keep, as `settings.layers.select` takes them.
        tokens: The positions to keep, likewise.

    Returns:
        The labels of the two axes, and the positions to keep in each prompt, (entity, token).
    """
    first = examples[0]
    if any((e.alias, len(e.tokens)) != (first.alias, len(first.tokens)) for e in examples):
        raise RecencyError("Aliases differ in length inside this prompt. Choose another prompt.")
    kept = select(tokens, len(first.tokens), "token")
    if kept[-1] < first.alias.start:
        raise RecencyError(f"Keep a token from {first.alias.start} on: the alias starts there.")
    texts = [
        f"[alias {at - first.alias.start + 1}]"
        if at in first.alias
        else tokenizer.decode(first.tokens[at : at + 1], clean_up_tokenization_spaces=False)
        for at in kept
    ]
    varies = [at >= first.alias.start for at in kept]
    frame = Frame(depth, select(layers, depth, "layer"), kept, texts, varies, first.answer - 1)
    return frame, np.tile(kept, (len(examples), 1))


def check_capture(
    capture: Capture, corpus: Corpus, tokenizer: "PreTrainedTokenizerBase", depth: int
) -> None:
    """Refuse, before any training, a prompt, layer or token that capturing would fail on."""
    examples = encode(tokenizer, probe_prompt(capture.prompt), corpus.entities["alias"].tolist())
    prompt_frame(tokenizer, examples, depth, capture.layers, capture.tokens)
