"""Read tables as people save them, and write tables that spreadsheets show as text."""

import csv
import gzip
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import TextIO

import pandas as pd

from recency.errors import RecencyError, first_line

MAX_ROWS = 5_000_000
MAX_CELL = 200  # characters in a name or an answer
_MAX_LINE = 1_000_000
_HEADER_WITHIN = 50
_SEPARATORS = ",\t;|"
_MISSING = {"", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}

Rows = Iterator[tuple[int, Sequence[object]]]
IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Table:
    """`rows` yields each non-empty row below the header once, with its line number."""

    path: Path
    columns: list[str]  # as `column_key` spells them
    rows: Rows

    def index(self, column: str) -> int:
        """Where `column` stands; it must stand there alone."""
        if self.columns.count(column) > 1:
            raise RecencyError(f"{self.path} has two columns named {column}. Rename or remove one.")
        return self.columns.index(column)


def column_key(name: object) -> str:
    """'Birth Year', 'birth_year' and 'birthYear' name one column."""
    return re.sub(r"[\W_]+", "", str("" if name is None else name).casefold())


def cell_text(row: Sequence[object], index: int) -> str:
    """A cell as tidy text: "" if absent, 7 for 7.0, single spaces and composed accents."""
    value = row[index] if index < len(row) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))


def is_missing(text: str) -> bool:
    """Whether `text` is one of the ways to write that there is no value."""
    return text.casefold() in _MISSING or text == "NA"


def check_cell(text: str, path: Path, line: int) -> None:
    """Refuse a name or an answer that is too long or was not UTF-8."""
    if "\ufffd" in text:
        raise RecencyError(f"{path}, line {line}: {text!r:.60} is not UTF-8. Save it as UTF-8.")
    if len(text) > MAX_CELL:
        raise RecencyError(
            f"{path}, line {line}: {text[:40]!r}... is over {MAX_CELL} characters. Shorten it."
        )


def read_table(path: Path, is_header: IsHeader, wanted: str) -> Table:
    """Stream CSV, TSV, either gzipped, xlsx or Parquet. `wanted` describes the header."""
    if not path.is_file():
        raise RecencyError(f"There is no file {path}. Check the path.")
    readers = {".xlsx": _sheet_rows, ".xlsm": _sheet_rows, ".parquet": _parquet_rows}
    rows = _guarded(path, readers.get(path.suffix.lower(), _text_rows)(path, is_header))
    for _, row in islice(rows, _HEADER_WITHIN):
        if is_header(columns := [column_key(cell) for cell in row]):
            return Table(path, columns, _body(path, rows, columns))
    raise RecencyError(
        f"{path} has no header row with {wanted}. It should be xlsx, Parquet, or UTF-8 text "
        "separated by commas, tabs, semicolons or bars."
    )


def _guarded(path: Path, rows: Rows) -> Rows:
    try:
        yield from rows
    except (OSError, EOFError, ValueError, KeyError, zlib.error, zipfile.BadZipFile) as error:
        raise RecencyError(
            f"Cannot read {path}: {first_line(error)}. If it is cut off, get it again; otherwise "
            "save it as UTF-8 CSV."
        ) from None


def _too_many_rows(path: Path) -> RecencyError:
    return RecencyError(f"{path} has over {MAX_ROWS:,} rows. Keep just the rows you need.")


def _body(path: Path, rows: Rows, columns: list[str]) -> Rows:
    for count, (line, row) in enumerate(rows):
        if count >= MAX_ROWS:
            raise _too_many_rows(path)
        if any(cell_text(row, index) for index in range(len(columns), len(row))):
            raise RecencyError(
                f"{path}, line {line} has more cells than the header. Put quotes around a value "
                "that contains the separator."
            )
        if any(cell_text(row, index) for index in range(len(row))) and not all(
            column_key(cell_text(row, index)) == name for index, name in enumerate(columns)
        ):
            yield line, row


def _text_rows(path: Path, is_header: IsHeader) -> Rows:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as raw:  # counting lines takes seconds, and parsing them minutes
        counts = accumulate(block.count(b"\n") for block in iter(lambda: raw.read(2**20), b""))
        if any(count > MAX_ROWS + _HEADER_WITHIN for count in counts):
            raise _too_many_rows(path)
    # CVDB's own file has invalid bytes; `check_cell` refuses them in other tables.
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = _lines(file)
        head = list(islice(lines, _HEADER_WITHIN))
        for skipped, text in enumerate(head):
            for separator in _SEPARATORS:
                if is_header([column_key(cell) for cell in text.split(separator)]):
                    yield from _parse(path, chain(head[skipped:], lines), separator, skipped)
                    return


def _lines(file: TextIO) -> Iterator[str]:
    while text := file.readline(_MAX_LINE):
        if len(text) == _MAX_LINE:
            raise ValueError(f"a line is over {_MAX_LINE:,} characters")
        if "\0" in text:
            raise ValueError("it is not UTF-8 text")
        yield text


def _parse(path: Path, lines: Iterator[str], separator: str, skipped: int) -> Rows:
    # Padding after a closing quote is harmless, so strict parsing must not see it.
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|\s*$)')
    tidy = (padding.sub("", text) if '" ' in text else text for text in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped
    try:
        for row in reader:
            line = skipped + reader.line_num
            yield line, row
    except csv.Error as error:
        raise RecencyError(
            f"{path}, line {line + 1}: {error}. Close its quote, and double a quote inside quotes."
        ) from None


def _sheet_rows(path: Path, is_header: IsHeader) -> Rows:
    from openpyxl import load_workbook

    def holds_table(rows: Iterator[Sequence[object]]) -> bool:
        return any(is_header(list(map(column_key, row))) for row in islice(rows, _HEADER_WITHIN))

    book = load_workbook(path, read_only=True, data_only=True)
    try:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers record a wrong size
        sheets = [sheet for sheet in sheets if holds_table(sheet.values)]
        if len(sheets) > 1:
            names = ", ".join(sheet.title for sheet in sheets)
            raise RecencyError(f"{path} has a table on several sheets ({names}). Keep one.")
        for sheet in sheets:
            yield from enumerate(sheet.values, 1)
    finally:
        book.close()


def _parquet_rows(path: Path, _: IsHeader) -> Rows:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        if file.metadata.num_rows > MAX_ROWS:
            raise _too_many_rows(path)
        columns = (batch.to_pydict().values() for batch in file.iter_batches(4096))
        body = chain.from_iterable(zip(*part, strict=True) for part in columns)
        yield from enumerate(chain([file.schema_arrow.names], body), 1)


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: object) -> object:
        formula = isinstance(value, str) and re.match(r"(?!-\d+(\.\d+)?$)[=+\-@\t\r]", value)
        return f"'{value}" if formula else value

    safe = frame.rename(columns=as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(as_text)
    safe.to_csv(target, index=False, float_format="%.6g", lineterminator="\n")
