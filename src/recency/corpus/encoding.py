"""Tokenise text in one way for both training and probing, and locate the alias in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING

from recency.corpus.templates import completion, fill

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CHARACTERS_PER_TOKEN = 32  # at most, so that a book is not held or tokenised whole
_BATCH = 2048


@dataclass(frozen=True, slots=True)
class Example:
    """A tokenised training sample or prompt, with the positions of its alias and its answer.

    Attributes:
        tokens: The token ids, including any BOS.
        alias: The positions of the tokens that overlap the alias.
        answer: The position of the answer's first token. For a prompt, this is its length.
        clean: Whether the alias starts and ends exactly at boundaries between tokens.
    """

    tokens: list[int]
    alias: range
    answer: int

    def alias_as_answer(self) -> "Example":
        """Return the example cut after its alias, which then stands in the answer's place."""
        return Example(self.tokens[: self.alias.stop], self.alias, self.alias.start)

    clean: bool = True


def default_bos(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """Return a list of the BOS token's id if the tokenizer adds one, and else an empty list."""
    first = tokenizer("a")["input_ids"][:1]
    return first if first == [tokenizer.bos_token_id] else []


def encode_spans(
    tokenizer: "PreTrainedTokenizerBase",
    texts: Sequence[tuple[str, tuple[int, int], int]],
    bos: bool = True,
) -> list[Example]:
    """Tokenise texts, and convert positions in their characters to positions in their tokens.

    Args:
        tokenizer: A fast tokenizer, since character offsets are needed.
        texts: For each example, its text, the start and end of its alias, and the start of its
            answer. These positions count characters.
        bos: Whether to start each text with a BOS if the tokenizer does so by default. No text ever
            gets an EOS.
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
    tokenizer: "PreTrainedTokenizerBase",
    templates: Sequence[str] | str,
    aliases: Sequence[str],
    answers: Sequence[str] | None = None,
    marked: bool = True,
) -> list[Example]:
    """Tokenise a question about each alias, as a prompt or as a whole training sample.

    Args:
        tokenizer: A fast tokenizer.
        templates: One question with `{alias}` for each alias, or a single one for all of them.
        aliases: The aliases to ask about.
        answers: One answer for each alias. Without answers, each example ends with "A:".
        marked: Whether the aliases stand in brackets, as made-up ones do.
    """
    if isinstance(templates, str):
        templates = [templates] * len(aliases)
    endings = [""] * len(aliases) if answers is None else list(map(completion, answers))
    prompts = map(fill, templates, aliases, repeat(marked))
    texts = [(t + end, span, len(t)) for (t, span), end in zip(prompts, endings, strict=True)]
    return encode_spans(tokenizer, texts)


def encode_documents(tokenizer: "PreTrainedTokenizerBase", texts: Sequence[str]) -> list[Example]:
    """Tokenise plain texts. All that follows the first token counts as alias and as answer."""
    start, examples = default_bos(tokenizer), []
    for at in range(0, len(texts), _BATCH):
        for ids in tokenizer(list(texts[at : at + _BATCH]), add_special_tokens=False)["input_ids"]:
            examples.append(Example(start + ids, range(1, len(start + ids)), 1))
    return examples
