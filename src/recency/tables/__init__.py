"""Read tables as people save them, and write tables that spreadsheets show as text."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeAlias

import pandas as pd

from recency.plumbing.errors import RecencyError, first_line
from recency.tables.rows import HEADER_WITHIN, Request, Rows, check_rows, column_key, kind_of
from recency.tables.rows.records import frame_rows, json_rows, parquet_rows
from recency.tables.rows.sheets import sheet_rows
from recency.tables.rows.text import text_rows

MAX_CELL = 200  # characters in a name or an answer
_MISSING = {"", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}
_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm"), sheet_rows),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_rows),
    ".parquet": parquet_rows,
}

TableLike: TypeAlias = str | os.PathLike | pd.DataFrame


@dataclass(frozen=True)
class Table:
    """`rows` yields each non-empty row below the header once, with its line number."""

    path: Path | str
    columns: list[str]  # as `column_key` spells them
    rows: Rows

    def index(self, column: str) -> int:
        """Where `column` stands; it must stand there alone."""
        if self.columns.count(column) > 1:
            raise RecencyError(f"{self.path} has two columns named {column}. Rename or remove one.")
        return self.columns.index(column)


def cell_text(row: Sequence[object], index: int) -> str:
    """A cell as tidy text: "" if absent, 7 for 7.0, single spaces and composed accents."""
    value = row[index] if index < len(row) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="replace")
    return "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))


def is_missing(text: str) -> bool:
    """Whether `text` is one of the ways to write that there is no value."""
    return text.casefold() in _MISSING or text == "NA"


def check_cell(text: str, path: Path | str, line: int) -> None:
    """Refuse a name or an answer that is too long or was not UTF-8."""
    if "\ufffd" in text:
        raise RecencyError(f"{path}, line {line}: {text!r:.60} is not UTF-8. Save it as UTF-8.")
    if len(text) > MAX_CELL:
        raise RecencyError(
            f"{path}, line {line}: {text[:40]!r}... is over {MAX_CELL} characters. Shorten it."
        )


def name_of(source: TableLike) -> str:
    """What to call a table in a message."""
    return "The data frame" if isinstance(source, pd.DataFrame) else str(source)


def read_table(
    source: TableLike,
    is_header: Callable[[list[str]], bool],
    wanted: str,
    documents: Sequence[str] = (),
) -> Table:
    """Stream a data frame, xlsx, or CSV, TSV, JSON lines or Parquet, compressed or not.

    `wanted` describes the header for a message. `rows.Request` explains the other arguments.
    """
    path: Path | str
    if not isinstance(source, TableLike):
        raise RecencyError(f"Pass a path or a pandas data frame, not a {type(source).__name__}.")
    if isinstance(source, pd.DataFrame):
        path, rows = name_of(source), frame_rows(source)
    elif not (path := Path(source).expanduser()).is_file():
        raise RecencyError(f"There is no file {path}. Check the path.")
    else:
        reader = _READERS.get(kind_of(path), text_rows)
        rows = _guarded(path, reader(path, Request(is_header, documents)))
    named = reader not in (text_rows, sheet_rows) if isinstance(path, Path) else True
    for _, row in islice(rows, 1 if named else HEADER_WITHIN):
        if is_header(columns := [column_key(cell) for cell in row]):
            return Table(path, columns, _body(path, rows, columns, bool(documents)))
        if named:
            raise RecencyError(
                f"{path} needs {wanted}. It has {', '.join(columns[:30]) or 'none'}."
            )
    raise RecencyError(
        f"{path} has no header row with {wanted}. It should be xlsx, Parquet, JSON lines, or UTF-8 "
        "text separated by commas, tabs, semicolons or bars."
    )


def _guarded(path: Path, rows: Rows) -> Rows:
    try:
        yield from rows
    except RecencyError:
        raise
    except Exception as error:  # each format's and each compression's library has its own
        raise RecencyError(
            f"Cannot read {path}: {first_line(error)}. If it is cut off, get it again; otherwise "
            "save it as UTF-8 CSV."
        ) from None


def _body(path: Path | str, rows: Rows, columns: list[str], any_length: bool) -> Rows:
    for count, (line, row) in enumerate(rows):
        if not any_length:
            check_rows(count + 1, path)
        if any(beyond := row[len(columns) :]) and _filled(beyond):
            raise RecencyError(
                f"{path}, line {line} has more cells than the header. Put quotes around a value "
                "that contains the separator."
            )
        if _filled(row) and not _repeats(row, columns):
            yield line, row


def _filled(cells: Sequence[object]) -> bool:
    return any(cell.strip() if isinstance(cell, str) else cell is not None for cell in cells)


def _repeats(row: Sequence[object], header: list[str]) -> bool:
    """Whether `row` is the header again, as where files were joined."""
    cells = (str(cell or "")[:MAX_CELL] if isinstance(cell, str | None) else "0" for cell in row)
    return len(row) >= len(header) and all(map(str.__eq__, map(column_key, cells), header))


def write_csv(frame: pd.DataFrame, target: Path | TextIO, exact: Sequence[str] = ()) -> None:
    """Write a table, with a leading apostrophe on text that a spreadsheet would run as a formula.

    Floats are rounded to six digits, except in the columns `exact`, which hold steps or dates.
    """

    def as_text(value: object) -> object:
        formula = isinstance(value, str) and re.match(r"(?!-\d+(\.\d+)?$)[=+\-@\t\r]", value)
        return f"'{value}" if formula else value

    safe = frame.rename(columns=as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(as_text)
    for name in safe.select_dtypes("float").columns.intersection(list(exact)):
        safe[name] = safe[name].map("{:.15g}".format, na_action="ignore")
    safe.to_csv(target, index=False, float_format="%.6g", lineterminator="\n")
