"""The forms in which a table holds documents: text, token ids, or conversations."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.plumbing.errors import RecencyError, first_line
from recency.recording.samples import NO_LABEL, Sample

TRL_LENGTH = 1024
_SHARED_GPT = {"from": "role", "value": "content"}


@dataclass(frozen=True)
class Form:
    """One way to hold a document.

    Attributes:
        columns: The columns that hold it.
        to_sample: What makes its tokens from a tokenizer and those cells. Plain text has none,
            since it is cut and encoded only after sampling.
        optional: Further columns that `to_sample` takes, as None where the table lacks them.
        longest: The length at which TRL cuts such a document by default.
    """

    columns: tuple[str, ...]
    to_sample: Callable[..., Sample] | None = None
    optional: tuple[str, ...] = ()
    longest: int | None = None


def _tokens(
    _: PreTrainedTokenizerBase, ids: Sequence[int], labels: Any, real: Any, *masks: Any
) -> Sample:
    """Label tokens as TRL does, which heeds `completion_mask` only beside a completion's text."""
    if labels is not None:
        return Sample.of(ids, np.reshape(labels, len(ids)) != NO_LABEL)
    assistant, completed, prompt, completion = masks
    used = [assistant, None if prompt is None or completion is None else completed]
    flags = np.all([np.ones(len(ids)), *(mask for mask in used if mask is not None)], axis=0)
    kept = slice(None) if real is None else np.array(real) != 0
    return Sample.of(np.array(ids)[kept], flags[kept])


def _chat(
    tokenizer: PreTrainedTokenizerBase,
    messages: list[Any],
    tools: Any = None,
    settings: Any = None,
    opening: bool = False,
) -> list[int]:
    if not tokenizer.chat_template:
        raise RecencyError(
            "These documents are conversations, and the model's tokenizer has no chat template. "
            "Name the one that it was trained with, by --tokenizer."
        )
    if not all(isinstance(turn, dict) and {"role", "from"} & {*turn} for turn in messages):
        raise ValueError("a conversation should be a list of objects with role and content")
    # Arrow gives each turn every key that any turn has, and a template takes that for its presence.
    turns = [
        {_SHARED_GPT.get(key, key): part for key, part in turn.items() if part is not None}
        for turn in messages
    ]
    how = {"tools": tools or None, "add_generation_prompt": opening, **(settings or {})}
    return tokenizer.apply_chat_template(turns, return_dict=False, **how)


def _conversation(tokenizer: PreTrainedTokenizerBase, *cells: Any) -> Sample:
    return Sample.of(_chat(tokenizer, *cells))


def _completed(
    tokenizer: PreTrainedTokenizerBase,
    prompt: Any,
    completion: Any,
    tools: Any,
    settings: Any,
    text: Any,
) -> Sample:
    """Label the completion alone, with an EOS after plain text, as TRL does by default.

    The completion begins at the first token that the prompt alone does not give. Beside a column
    `text`, TRL puts the EOS there instead.
    """
    if isinstance(prompt, list) or isinstance(completion, list):
        opening = _chat(tokenizer, prompt, tools, settings, opening=True)
        whole = _chat(tokenizer, prompt + completion, tools, settings)
    else:
        end = (tokenizer.eos_token or "") if text is None else ""
        joined = f"{prompt}{str(completion).removesuffix(end)}{end}"
        opening, whole = tokenizer([str(prompt), joined], verbose=False)["input_ids"]
    return Sample.of(whole, np.arange(len(whole)) >= len(os.path.commonprefix([opening, whole])))


_OF_CHATS = ("tools", "chat_template_kwargs")
LOGGED = Form(("input_ids", "labelled"), lambda _, ids, spans: Sample.spanned(ids, spans))
_MASKS = ("labels", "attention_mask", "assistant_masks", "completion_mask", "prompt", "completion")
_OF_TRL = [  # in the order in which TRL prefers them
    Form(("input_ids",), _tokens, _MASKS),
    Form(("prompt", "completion"), _completed, (*_OF_CHATS, "text"), TRL_LENGTH),
    Form(("messages",), _conversation, _OF_CHATS, TRL_LENGTH),
    Form(("conversations",), _conversation, _OF_CHATS, TRL_LENGTH),
]


def candidates(text_column: str | None, as_text: bool = False) -> list[Form]:
    """List the forms to look for, the preferred one first. A named column excludes the others."""
    plain = [Form((text_column or "text",))]
    if as_text or text_column:
        return [form for form in _OF_TRL if form.columns == (text_column,) and not as_text] or plain
    return [LOGGED, *_OF_TRL, *plain]


def parsed(cell: object, column: str) -> Any:
    """Return a cell as plain Python, reading the lists that a CSV file holds as JSON."""
    if isinstance(cell, str) and not cell and column not in ("prompt", "completion"):
        return None
    turns = isinstance(cell, str) and re.match(r'\[\s*\{\s*"(role|content|from|value)"', cell)
    if isinstance(cell, str) and (turns or column not in ("prompt", "completion")):
        with suppress(ValueError):  # `make_sample` then names the row
            return json.loads(cell)
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def make_sample(
    form: Form, tokenizer: PreTrainedTokenizerBase, cells: Sequence[Any], where: str
) -> Sample:
    """Make a row's tokens from its `cells`, or say what is wrong and `where`."""
    assert form.to_sample
    try:
        sample = form.to_sample(tokenizer, *cells)
        if sample.ids.ndim != 1 or (sample.ids < 0).any():
            raise ValueError("token ids should be one list of whole numbers from 0")
    except RecencyError:
        raise
    except Exception as error:  # a chat template is a program, and can raise anything
        raise RecencyError(
            f"{where}: cannot read {' and '.join(form.columns)} ({first_line(error)}). Mend or "
            "remove the row."
        ) from None
    return sample
