"""Text to tokens, in one way for training and for probing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recency.corpus.templates import completion, fill

_BATCH = 2048


@dataclass(frozen=True, slots=True)
class Example:
    """One tokenised sample or prompt."""

    tokens: list[int]
    alias: range  # the positions of the tokens that overlap the alias
    answer: int  # the position of the answer's first token; a prompt's length
    clean: bool = True  # no token reaches across either end of the alias


def default_bos(tokenizer: Any) -> list[int]:
    """The BOS that the tokenizer adds by default, if it adds one."""
    first = tokenizer("a")["input_ids"][:1]
    return first if first == [tokenizer.bos_token_id] else []


def encode_spans(
    tokenizer: Any, texts: Sequence[tuple[str, tuple[int, int], int]], bos: bool = True
) -> list[Example]:
    """Each item is a text, its alias's span, and where its answer starts, in characters.

    A text gets one BOS if the tokenizer adds one by default, and never an EOS.
    """
    start = default_bos(tokenizer) if bos else []
    examples = []
    for at in range(0, len(texts), _BATCH):
        part = texts[at : at + _BATCH]
        encoded = tokenizer(
            [text for text, _, _ in part], add_special_tokens=False, return_offsets_mapping=True
        )
        for (_, (low, high), answer), tokens, offsets in zip(
            part, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            inside = [i for i, (a, b) in enumerate(offsets) if a < high and b > low]
            examples.append(
                Example(
                    tokens=start + tokens,
                    alias=range(len(start) + inside[0], len(start) + inside[-1] + 1),
                    answer=len(start) + sum(b <= answer for _, b in offsets),
                    clean=(offsets[inside[0]][0], offsets[inside[-1]][1]) == (low, high),
                )
            )
    return examples


def encode(
    tokenizer: Any,
    templates: Sequence[str] | str,
    aliases: Sequence[str],
    answers: Sequence[str] | None = None,
) -> list[Example]:
    """Training samples, or with no answers, prompts."""
    if isinstance(templates, str):
        templates = [templates] * len(aliases)
    endings = [""] * len(aliases) if answers is None else list(map(completion, answers))
    prompts = map(fill, templates, aliases)
    texts = [(t + end, span, len(t)) for (t, span), end in zip(prompts, endings, strict=True)]
    return encode_spans(tokenizer, texts)
