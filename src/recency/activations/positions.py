"""Work out which layers and tokens a cache keeps, and how they are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from recency.corpus.encoding import Example, encode_documents
from recency.corpus.store import ALIASES, DOCUMENTS, Corpus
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


class Probed(NamedTuple):
    """One text for each entity, and the positions to keep in each, (entity, token)."""

    sequences: list[list[int]]
    positions: np.ndarray


def anchors(example: Example) -> list[int]:
    """Return three positions: the alias's last token, the token after it, and the prompt's last."""
    return [example.alias.stop - 1, example.alias.stop, example.answer - 1]


def probed_texts(
    corpus: Corpus,
    tokenizer: "PreTrainedTokenizerBase",
    prompt: str,
    depth: int,
    layers: Sequence[int] | str,
    tokens: Sequence[int] | str | None,
    whole: bool = True,
) -> tuple[Frame, list[Probed]]:
    """Return the labels of a cache's axes, and the texts whose positions in turn make its tokens.

    Args:
        corpus: The entities.
        tokenizer: The model's tokenizer.
        prompt: The question about each entity, with `{alias}` in it.
        depth: The number of blocks in the model.
        layers: The blocks to keep, as `settings.layers.select` takes them.
        tokens: The tokens to keep, likewise. None keeps three: the `anchors` of a prompt, or the
            last token of each part of a document.
        whole: Whether documents are read themselves, and not only asked about by their titles.
    """
    examples = corpus.ask(tokenizer, prompt)
    if corpus.subjects == ALIASES:
        kept = tokens or anchors(examples[0])
        frame, positions = prompt_frame(tokenizer, examples, depth, layers, kept)
        return frame, [Probed([example.tokens for example in examples], positions)]
    if corpus.subjects == DOCUMENTS and whole:
        labels, parts, usual = _document_places(corpus, tokenizer, examples)
    else:
        labels, parts, usual = _name_places(tokenizer, examples)
    kept = select(tokens or usual, len(labels), "token")
    starts = np.cumsum([0, *(part.positions.shape[1] for part in parts)])
    columns = [[at - low for at in kept if low <= at < high] for low, high in pairwise(starts)]
    parts = [Probed(s, p[:, own]) for (s, p), own in zip(parts, columns, strict=True) if own]
    texts, varies = [labels[at] for at in kept], [True] * len(kept)
    return Frame(depth, select(layers, depth, "layer"), kept, texts, varies, len(labels) - 1), parts


def _name_places(
    tokenizer: "PreTrainedTokenizerBase", examples: Sequence[Example]
) -> tuple[list[str], list[Probed], list[int]]:
    """Line up prompts about names of any length, from each name's last token on."""
    shortest = min(examples, key=lambda example: len(example.tokens) - example.alias.stop)
    tail = shortest.tokens[shortest.alias.stop :]
    positions = [
        [e.alias.stop - 1, *range(len(e.tokens) - len(tail), len(e.tokens))] for e in examples
    ]
    texts = [tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in tail]
    probed = Probed([example.tokens for example in examples], np.array(positions))
    return ["[name end]", *texts], [probed], sorted({0, 1, len(tail)})


def _document_places(
    corpus: Corpus, tokenizer: "PreTrainedTokenizerBase", prompts: Sequence[Example]
) -> tuple[list[str], list[Probed], list[int]]:
    """Read a prompt about the title, the rest by itself, and four places in the trained text.

    The trained text comes last, so that its end is the cache's last token and the fixed cell.
    """
    labels, parts, ends = [], [], []
    if (corpus.entities["name"] != "").all():
        positions = np.array([[e.alias.stop - 1, len(e.tokens) - 1] for e in prompts])
        parts.append(Probed([example.tokens for example in prompts], positions))
        labels, ends = ["[title end]", "[title prompt end]"], [0]
    for fact, shares in (
        ("rest", {"end": 1}),
        ("text", {"1/4": 0.25, "1/2": 0.5, "3/4": 0.75, "end": 1}),
    ):
        texts = corpus.samples.loc[corpus.samples["fact"] == fact, "answer"]
        sequences = [example.tokens for example in encode_documents(tokenizer, list(texts))]
        positions = np.outer(list(map(len, sequences)), list(shares.values()))
        parts.append(Probed(sequences, np.ceil(positions).astype(int) - 1))
        labels += [f"[{fact} {place}]" for place in shares]
        ends.append(len(labels) - 1)
    return labels, parts, ends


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
    probed_texts(
        corpus, tokenizer, probe_prompt(capture.prompt), depth, capture.layers, capture.tokens
    )
