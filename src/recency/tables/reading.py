"""Read tables as people save them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pandas as pd

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.progress import progress
from recency.tables.cells import MAX_CELL
from recency.tables.rows import HEADER_WITHIN, Request, Rows, check_rows, column_key, kind_of
from recency.tables.rows.records import arrow_rows, frame_rows, json_rows, parquet_rows, record_rows
from recency.tables.rows.sheets import sheet_rows
from recency.tables.rows.text import text_rows
from recency.tables.shards import find_shards

_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm"), sheet_rows),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_rows),
    ".parquet": parquet_rows,
    ".arrow": arrow_rows,
}


@runtime_checkable
class Dataset(Protocol):
    """A dataset of the `datasets` library, which is known by its methods and never imported."""

    def with_format(self, kind: None) -> Iterable[Mapping[str, Any]]:
        """Return the dataset with rows of plain Python values."""


TableLike: TypeAlias = str | os.PathLike | pd.DataFrame | Dataset


@dataclass(frozen=True)
class Table:
    """A table that is being read.

    Attributes:
        path: Its path, or what else to call it in a message.
        columns: The `column_key` of each cell of its header.
        rows: Each non-empty row below the header with its line number, to be iterated over once.
        header: The header's cells as they are spelt, for messages.
    """

    path: Path | str
    columns: list[str]
    rows: Rows
    header: str

    def require(self, names: Iterable[str]) -> None:
        """Refuse a table that lacks one of the columns `names`, and name that column."""
        if missing := [name for name in names if column_key(name) not in self.columns]:
            raise RecencyError(f"{self.path} has no column {missing[0]}. It has {self.header}.")

    def index(self, column: str) -> int:
        """Return the place of a column, and refuse a table that has two of that name."""
        if self.columns.count(column) > 1:
            raise RecencyError(f"{self.path} has two columns named {column}. Rename or remove one.")
        return self.columns.index(column)


def name_of(source: TableLike) -> str:
    """Return what to call a table in a message."""
    if isinstance(source, str | os.PathLike):
        return str(source)
    return "The data frame" if isinstance(source, pd.DataFrame) else "The dataset"


def read_table(
    source: TableLike,
    is_header: Callable[[list[str]], bool],
    wanted: str,
    documents: Sequence[str] = (),
    any_length: bool = False,
) -> Table:
    """Find a table's header, and return the table with its rows still to be streamed.

    Args:
        source: A data frame, a dataset, or a file, folder or pattern of xlsx, CSV, TSV, JSON,
            Parquet or Arrow, compressed or not.
        is_header: Whether a row, given as the `column_key` of each cell, is the header.
        wanted: The header that is needed, in words for a message.
        documents: For a table of long texts, the keys of the columns that may be needed.
        any_length: Whether there is no limit to its rows.
    """
    request = Request(is_header, documents, any_length)
    if isinstance(source, Mapping) and source and isinstance(source, Dataset):
        raise RecencyError(f"This dataset has the splits {', '.join(source)}. Pass one of them.")
    if isinstance(source, pd.DataFrame):
        return _table(name_of(source), frame_rows(source), request, wanted, True)
    if isinstance(source, Dataset):
        rows = record_rows(lambda: enumerate(source.with_format(None), 1), request)
        return _table(name_of(source), rows, request, wanted, True)
    if not isinstance(source, str | os.PathLike):
        raise RecencyError(f"Pass a path or a pandas data frame, not a {type(source).__name__}.")

    def read(file: Path) -> Table:
        reader = _READERS.get(kind_of(file), text_rows)
        named = reader not in (text_rows, sheet_rows)
        return _table(file, _guarded(file, reader(file, request)), request, wanted, named)

    first, *others = find_shards(path := Path(source).expanduser())
    table = read(first)
    if not others:
        return table
    later = (name for file in others for name in read(file).columns)
    columns = [*table.columns, *dict.fromkeys(name for name in later if name not in table.columns)]
    return Table(path, columns, _joined(chain([table], map(read, others)), columns), table.header)


def _joined(shards: Iterator[Table], columns: list[str]) -> Rows:
    for shard in shards:
        name = Path(shard.path).name
        for line, row in shard.rows:
            yield (
                f"{line} of {name}",
                list(map(dict(zip(shard.columns, row, strict=False)).get, columns)),
            )


def _table(path: Path | str, rows: Rows, request: Request, wanted: str, named: bool) -> Table:
    """Look for the header among the first rows, or in the very first if the format is `named`."""
    for _, row in islice(rows, 1 if named else HEADER_WITHIN):
        header = ", ".join(str(cell) for cell in row[:30] if cell) or "none"
        if request.is_header(columns := [column_key(cell) for cell in row]):
            return Table(path, columns, _body(path, rows, columns, request.any_length), header)
        if named:
            raise RecencyError(f"{path} needs {wanted}. It has {header}.")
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
    label = None if any_length else f"Reading {path}"  # A log's reader shows its own progress.
    for count, (line, row) in enumerate(progress(rows, label, unit=" rows")):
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
    """Say whether `row` is the header again, as where files were joined."""
    cells = (str(cell or "")[:MAX_CELL] if isinstance(cell, str | None) else "0" for cell in row)
    return len(row) >= len(header) and all(map(str.__eq__, map(column_key, cells), header))
