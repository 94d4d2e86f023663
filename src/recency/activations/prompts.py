"""Build prompts about names of any length, aligned on each name's last token."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from recency.corpus.encoding import encode_spans
from recency.plumbing.errors import RecencyError, first_line

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

SLOT = "{entity}"
QUESTION = f"What does {SLOT} mean?"
_TODAY = datetime(2024, 7, 26)  # for a template that prints the date, so that audits repeat


@dataclass(frozen=True)
class Prompt:
    """A prompt with a place for a name, prepared for one tokenizer.

    Attributes:
        text: The prompt with `{entity}` once, after any chat template was applied.
        bos: Whether to add the tokenizer's default BOS. A chat template brings its own.
        tail: The ids of the tokens that follow every name.
    """

    text: str
    bos: bool
    tail: list[int]

    def sequences(
        self, tokenizer: "PreTrainedTokenizerBase", names: Sequence[str]
    ) -> list[list[int]]:
        """Return the token ids of the prompt about each name.

        The tail is appended as tokens, so that a name's last letter cannot merge with it.
        """
        before = self.text.split(SLOT)[0]
        texts = [(before + name, (len(before), len(before + name)), 0) for name in names]
        return [example.tokens + self.tail for example in encode_spans(tokenizer, texts, self.bos)]


def check_prompt(text: str | None, chat: bool) -> str:
    """Return the user's prompt once it is checked, or the default for a plain or `chat` model."""
    text = text or (QUESTION if chat else f"Q: {QUESTION}\nA:")
    if text.count(SLOT) != 1:
        raise RecencyError(f"The prompt should contain {SLOT} exactly once.")
    return text


def make_prompt(
    tokenizer: "PreTrainedTokenizerBase",
    text: str,
    chat: bool,
    names: Sequence[str],
    bos: bool = True,
) -> Prompt:
    """Prepare a prompt for one tokenizer, by finding the tokens that follow most names in it.

    Args:
        tokenizer: A fast tokenizer.
        text: The prompt, with `{entity}` once.
        chat: Whether to send `text` as a user's message through the chat template.
        names: The names that will be asked about. The first 500 decide the tail.
        bos: Whether to add the tokenizer's default BOS to a plain prompt that does not start with
            it.
    """
    text = _through_template(tokenizer, text) if chat else text
    bos = bos and not chat and not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
    before, after = text.split(SLOT)
    texts = [(before + n + after, (len(before), len(before + n)), 0) for n in (*names[:500], "x")]
    whole = encode_spans(tokenizer, texts, bos)
    alone = encode_spans(
        tokenizer, [(part[:end], (start, end), 0) for part, (start, end), _ in texts], bos
    )
    # A name that merges with what follows it, as in `Acme Inc..`, says nothing of the tail.
    tails = Counter(
        tuple(full.tokens[len(name.tokens) :])
        for full, name in zip(whole, alone, strict=True)
        if full.tokens[: len(name.tokens)] == name.tokens
    )
    if not tails:
        raise RecencyError(
            f"The text after {SLOT} merges with every name. Put a space or punctuation there."
        )
    return Prompt(text, bos, list(tails.most_common(1)[0][0]))


def _through_template(tokenizer: "PreTrainedTokenizerBase", text: str) -> str:
    if not tokenizer.chat_template:
        raise RecencyError("This model's tokenizer has no chat template. Leave out --chat.")
    advice = "Leave out --chat, and write the whole conversation into --prompt."
    try:
        template = re.sub(
            r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""",
            lambda call: repr(_TODAY.strftime(call[2])),
            tokenizer.get_chat_template(),
        )
        if "strftime_now(" in template:
            raise ValueError("it prints today's date, so no audit could be repeated")
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=template,
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise RecencyError(f"The chat template failed: {first_line(error)}\n{advice}") from None
    if text.count(SLOT) != 1:
        raise RecencyError(f"The chat template drops, changes or repeats the message. {advice}")
    return text
