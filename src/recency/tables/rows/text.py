"""Read text whose cells are separated by commas, tabs, semicolons or bars."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

from recency.plumbing.errors import RecencyError
from recency.tables.rows import (
    HEADER_WITHIN,
    Request,
    Rows,
    check_rows,
    column_key,
    unpacked,
)

_SEPARATORS = ",\t;|"
_LONGEST = {"header": 100_000, "row": 1_000_000, "document": 50_000_000}  # characters
# A spreadsheet may save a million rows of nothing but separators. Far more is no table.
_MOST_FILLER = 100_000_000
_BLANKS = f'{_SEPARATORS}" \r\n'.encode()
_MOST_PACKED, _SURVEYED = 100, 200_000_000  # tables pack 3 to 30 times
_FILLER_LINE = 40  # an empty line takes as long to read as this many separators


def lines(path: Path, documents: bool) -> Iterator[str]:
    """Yield a file's lines in bounded memory. With `documents`, they may be much longer."""
    longest = _LONGEST["document" if documents else "row"]
    with unpacked(path) as raw:
        # CVDB's own file has invalid bytes; `check_cell` refuses them in other tables.
        file = io.TextIOWrapper(raw, "utf-8-sig", "strict" if documents else "replace")
        while text := file.readline(longest):
            if len(text) == longest:
                raise ValueError(f"a line is over {longest:,} characters")
            if "\0" in text:
                raise ValueError("it is not UTF-8 text")
            yield text


def text_rows(path: Path, request: Request) -> Rows:
    """Yield a file's rows, from the first line that is a header under one of the separators."""
    survey(path, request, quoted_line_ends=bool(request.documents))
    source = lines(path, bool(request.documents))
    for skipped, text in enumerate(islice(source, HEADER_WITHIN)):
        for separator in _SEPARATORS if len(text) < _LONGEST["header"] else "":
            if request.is_header([column_key(cell) for cell in text.split(separator)]):
                # A document's leading spaces are its own, unless the header has some too.
                padded = not request.documents or f"{separator} " in text
                width = text.count(separator) + 1
                yield from _parse(path, chain([text], source), separator, skipped, width, padded)
                return


def survey(path: Path, request: Request, quoted_line_ends: bool) -> None:
    """Refuse a file that is too long, or mostly nothing, in less time than parsing takes.

    With `quoted_line_ends` a row may take many lines, so only lines far from any quote count.
    """
    size = rows = filler = 0
    with unpacked(path) as raw:
        while (block := raw.read(2**20)) and not (request.any_length and size > _SURVEYED):
            size, ends, sample = size + len(block), block.count(b"\n"), block[::61]
            if 20 * len(sample.translate(None, _BLANKS)) < len(sample):
                filler += len(block) + _FILLER_LINE * ends
            if filler > _MOST_FILLER:
                raise RecencyError(f"{path} has millions of empty rows or cells. Remove them.")
            if not request.any_length:
                rows += 0 if quoted_line_ends and b'"' in block else ends
                check_rows(rows - HEADER_WITHIN, path)
                if size > max(_SURVEYED, _MOST_PACKED * path.stat().st_size):
                    raise RecencyError(
                        f"{path} unpacks to over {_MOST_PACKED} times its size. Remove any huge "
                        "cell or repeated rows."
                    )


def _parse(
    path: Path, source: Iterator[str], separator: str, skipped: int, width: int, padded: bool
) -> Rows:
    csv.field_size_limit(_LONGEST["document"])
    read = partial(csv.reader, delimiter=separator, skipinitialspace=padded, strict=True)
    paired = pairwise(chain(source, [""]))  # each line with the next
    line = skipped
    for text, following in paired:
        row = _with_stray_quotes(text, following, width) if separator == "\t" else None
        taken = [text]
        if row is None:
            try:
                row = next(read(_continued(taken, paired)), [])
            except csv.Error as error:
                row = _with_padding(taken, read) if padded else None
                if row is None:
                    raise RecencyError(
                        f"{path}, line {line + 1}: {error}. Close its quote, and double a quote "
                        "inside quotes."
                    ) from None
        line += len(taken)
        if any(row):
            yield line, row


def _continued(taken: list[str], paired: Iterator[tuple[str, str]]) -> Iterator[str]:
    """Yield the line in `taken`, and add to it those that a cell of several lines goes on to."""
    yield taken[0]
    for text, _ in paired:
        taken.append(text)
        yield text


def _with_padding(record: list[str], read: Callable[..., Iterator[list[str]]]) -> list[str] | None:
    """Read a row whose only fault is spaces after a closing quote, or return None for any other."""
    try:
        row = next(read(record, strict=False))
        unspaced = next(read([text.replace(" ", "") for text in record]))
    except csv.Error:
        return None
    return row if len(row) == len(unspaced) else None


def _with_stray_quotes(text: str, following: str, width: int) -> list[str] | None:
    """Read a line of a TSV in which a quote encloses no cell, or return None for any other line.

    Most tools write TSV with no quoting, so there such a quote is text. One that is left open in
    the last cell starts a cell of several lines, unless the `following` line is a whole row.
    """
    cells = text.rstrip("\n").split("\t") if '"' in text else []
    unquoted = list(map(_unquoted, cells))
    if len(cells) != width or None not in unquoted:
        return None
    left_open = unquoted[-1] is None and _unquoted(cells[-1] + '"') is not None
    if left_open and following and following.count("\t") != width - 1:
        return None
    return [cell if plain is None else plain for cell, plain in zip(cells, unquoted, strict=True)]


def _unquoted(cell: str) -> str | None:
    """Return a TSV's cell without the quotes that enclose it, or None if they do not."""
    if not cell.lstrip(" ").startswith('"'):
        return cell
    try:
        return next(csv.reader([cell.strip(" ")], delimiter="\t", strict=True))[0]
    except csv.Error:
        return None
