"""Read Excel workbooks."""

import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from recency.plumbing.errors import RecencyError
from recency.tables.rows import HEADER_WITHIN, Request, Rows, column_key

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Real sheets pack 5 to 20 times. A part far beyond that is one letter, or nothing, repeated.
_MOST_PACKED = 100
_HARMLESS_BYTES = 2_000_000
_LARGEST_PART = 2_000_000_000


def sheet_rows(path: Path, request: Request) -> Rows:
    """Yield the rows of the one visible sheet with a table, ignoring cells right of its header."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            limit = min(max(_HARMLESS_BYTES, _MOST_PACKED * part.compress_size), _LARGEST_PART)
            if part.file_size > limit:
                raise RecencyError(
                    f"{path} unpacks to {part.file_size / 1e6:,.0f} MB, far more than its table "
                    "should. Remove any huge cell and unused rows, or save it as UTF-8 CSV."
                )
    book = load_workbook(path, read_only=True, data_only=True)
    try:
        widths = {
            sheet: width
            for sheet in book.worksheets
            if sheet.sheet_state == "visible" and (width := _header_width(sheet, request))
        }
        if len(widths) > 1:
            names = ", ".join(sheet.title for sheet in widths)
            raise RecencyError(f"{path} has a table on several sheets ({names}). Keep one.")
        for sheet, width in widths.items():
            yield from enumerate(sheet.iter_rows(max_col=width, values_only=True), 1)
    finally:
        book.close()


def _header_width(sheet: "ReadOnlyWorksheet", request: Request) -> int:
    """Return the number of columns in a sheet's header, or 0 if it has no header."""
    sheet.reset_dimensions()  # some writers record a wrong size
    for row in map(_trimmed, islice(sheet.values, HEADER_WITHIN)):
        if request.is_header(list(map(column_key, row))):
            return len(row)
    return 0


def _trimmed(row: Sequence[object]) -> Sequence[object]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell is not None), default=0)]
