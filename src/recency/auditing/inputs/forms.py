"""The forms in which a table holds documents: text, token ids, or conversations."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs.samples import NO_LABEL, Sample
from recency.plumbing.errors import RecencyError, first_line


@dataclass(frozen=True)
class Form:
    """One way to hold a document.

    Attributes:
        columns: The columns that hold it.
        to_sample: What makes its tokens from a tokenizer and those cells. Plain text has none,
            since it is cut and encoded only after sampling.
    """

    columns: tuple[str, ...]
    to_sample: Callable[..., Sample] | None = None


def _logged(_: PreTrainedTokenizerBase, ids: Sequence[int], spans: Sequence[Any]) -> Sample:
    labelled = np.zeros(len(ids), bool)
    for start, stop in spans:
        labelled[start:stop] = True
    return Sample.of(ids, labelled)


def _with_labels(_: PreTrainedTokenizerBase, ids: Sequence[int], labels: Sequence[int]) -> Sample:
    return Sample.of(ids, np.reshape(labels, len(ids)) != NO_LABEL)


def _masked(_: PreTrainedTokenizerBase, ids: Sequence[int], mask: Sequence[int]) -> Sample:
    return Sample.of(np.array(ids)[np.array(mask) != 0])


def _chat(tokenizer: PreTrainedTokenizerBase, messages: list[Any], opening: bool) -> list[int]:
    if not tokenizer.chat_template:
        raise RecencyError(
            "These documents are conversations, and the model's tokenizer has no chat template. "
            "Name the one that it was trained with, by --tokenizer."
        )
    if not all(isinstance(turn, dict) and "role" in turn for turn in messages):
        raise ValueError("a conversation should be a list of objects with role and content")
    # Arrow gives each turn every key that any turn has, and a template takes that for its presence.
    turns = [{key: part for key, part in turn.items() if part is not None} for turn in messages]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=opening, return_dict=False)


def _completed(tokenizer: PreTrainedTokenizerBase, prompt: Any, completion: Any) -> Sample:
    """Label the completion alone, with an EOS after plain text, as TRL does by default."""
    if isinstance(prompt, list) or isinstance(completion, list):
        opening, whole = (
            _chat(tokenizer, prompt, True),
            _chat(tokenizer, prompt + completion, False),
        )
    else:
        end = tokenizer.eos_token or ""
        text = f"{prompt}{str(completion).removesuffix(end)}{end}"
        opening, whole = tokenizer([str(prompt), text], verbose=False)["input_ids"]
    return Sample.of(whole, np.arange(len(whole)) >= len(opening))


LOGGED = Form(("input_ids", "labelled"), _logged)
_OTHERS = [
    Form(("input_ids", "labels"), _with_labels),
    Form(("input_ids", "attention_mask"), _masked),
    Form(("input_ids",), lambda _, ids: Sample.of(ids)),
    Form(("messages",), lambda tokenizer, turns: Sample.of(_chat(tokenizer, turns, False))),
    Form(("prompt", "completion"), _completed),
]


def candidates(text_column: str) -> list[Form]:
    """List the forms to look for, the preferred one first. A named column excludes the others."""
    if text_column == "text":
        return [LOGGED, Form(("text",)), *_OTHERS]
    return [form for form in _OTHERS if form.columns == (text_column,)] or [Form((text_column,))]


def parsed(cell: object, column: str) -> Any:
    """Return a cell as plain Python, reading the lists that a CSV file holds as JSON."""
    turns = isinstance(cell, str) and re.match(r'\[\s*\{\s*"(role|content)"', cell)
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
