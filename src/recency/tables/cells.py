"""Read one cell of a table as text."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recency.plumbing.errors import RecencyError
from recency.tables.rows import Line

MAX_CELL = 200  # characters in a name or an answer
_MISSING = {"", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}


def cell_text(row: Sequence[object], index: int) -> str:
    """Return a cell as tidy text: "" if absent, 7 for 7.0, single spaces and composed accents."""
    value = row[index] if index < len(row) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="replace")
    return "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))


def is_missing(text: str) -> bool:
    """Say whether `text` is one of the ways to write that there is no value."""
    return text.casefold() in _MISSING or text == "NA"


def check_cell(text: str, path: Path | str, line: Line) -> None:
    """Refuse a name or an answer that is too long or was not UTF-8."""
    if "\ufffd" in text:
        raise RecencyError(f"{path}, line {line}: {text!r:.60} is not UTF-8. Save it as UTF-8.")
    if len(text) > MAX_CELL:
        raise RecencyError(
            f"{path}, line {line}: {text[:40]!r}... is over {MAX_CELL} characters. Shorten it."
        )


def plain_text(value: object, path: object, line: Line) -> str:
    """Return a cell as a document, with its spaces and line ends as they are, or "" for none."""
    if isinstance(value, list | dict | tuple | np.ndarray):
        raise RecencyError(
            f"{path}, line {line}: the text is a list or an object. Write each document as one "
            "string, or call the column messages or input_ids if that is what it holds."
        )
    try:
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        text.encode()  # JSON can hold half of a character
    except UnicodeError:
        raise RecencyError(f"{path}, line {line} is not UTF-8 text. Mend or remove it.") from None
    return text if text.strip() else ""
