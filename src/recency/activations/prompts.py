"""Prompts about names of any length, aligned on the name's last token."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recency.corpus.encoding import encode_spans
from recency.errors import RecencyError

SLOT = "{entity}"
QUESTION = f"What does {SLOT} mean?"


@dataclass(frozen=True)
class Prompt:
    """A text with one `{entity}`, as one tokenizer reads it."""

    text: str  # with the chat template applied, if any
    bos: bool  # a chat template brings its own
    tail: list[int]  # the tokens after every name

    def sequences(self, tokenizer: Any, names: Sequence[str]) -> list[list[int]]:
        """The tail is appended as tokens, so a name's last letter cannot merge with it."""
        before = self.text.split(SLOT)[0]
        texts = [(before + name, (len(before), len(before + name)), 0) for name in names]
        return [example.tokens + self.tail for example in encode_spans(tokenizer, texts, self.bos)]


def check_prompt(text: str | None, chat: bool) -> str:
    """The user's prompt, or the default one for a plain or a `chat` model."""
    text = text or (QUESTION if chat else f"Q: {QUESTION}\nA:")
    if text.count(SLOT) != 1:
        raise RecencyError(f"The prompt should contain {SLOT} exactly once.")
    return text


def make_prompt(
    tokenizer: Any, text: str, chat: bool, names: Sequence[str], bos: bool = True
) -> Prompt:
    """`text` for this tokenizer. Its tail is the tokens that follow most of `names`."""
    bos = bos and not chat
    if chat:
        if not tokenizer.chat_template:
            raise RecencyError("This model's tokenizer has no chat template. Leave out --chat.")
        message = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(message, tokenize=False, add_generation_prompt=True)
    before, after = text.split(SLOT)
    texts = [(before + n + after, (len(before), len(before + n)), 0) for n in names[:500]]
    examples = encode_spans(tokenizer, texts, bos)
    tails = Counter(tuple(example.tokens[example.alias.stop :]) for example in examples)
    return Prompt(text, bos, list(tails.most_common(1)[0][0]))
