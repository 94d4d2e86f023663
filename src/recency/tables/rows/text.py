"""Read text whose cells are separated by commas, tabs, semicolons or bars."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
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
    _survey(path, bool(request.documents))
    source = lines(path, bool(request.documents))
    for skipped, text in enumerate(islice(source, HEADER_WITHIN)):
        for separator in _SEPARATORS if len(text) < _LONGEST["header"] else "":
            if request.is_header([column_key(cell) for cell in text.split(separator)]):
                body: Iterator[str] = chain([text], source)
                body = body if request.documents else _unpadded(body, separator)
                # A document's leading spaces are its own, unless the header has some too.
                padded = not request.documents or f"{separator} " in text
                width = text.count(separator) + 1
                yield from _parse(path, body, separator, skipped, width, padded)
                return


def _survey(path: Path, documents: bool) -> None:
    """Refuse a file that is too long, or mostly nothing, in less time than parsing takes."""
    size = rows = filler = 0
    with unpacked(path) as raw:
        while (block := raw.read(2**20)) and not (documents and size > _SURVEYED):
            size, ends, sample = size + len(block), block.count(b"\n"), block[::61]
            if 20 * len(sample.translate(None, _BLANKS)) < len(sample):
                filler += len(block) + _FILLER_LINE * ends
            if filler > _MOST_FILLER:
                raise RecencyError(f"{path} has millions of empty rows or cells. Remove them.")
            if not documents:
                check_rows((rows := rows + ends) - HEADER_WITHIN, path)
                if size > max(_SURVEYED, _MOST_PACKED * path.stat().st_size):
                    raise RecencyError(
                        f"{path} unpacks to over {_MOST_PACKED} times its size. Remove any huge "
                        "cell or repeated rows."
                    )


def _unpadded(source: Iterator[str], separator: str) -> Iterator[str]:
    """Remove spaces after a closing quote, which are harmless but would fail a strict parser."""
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|\s*$)')
    return (padding.sub("", text) if '" ' in text else text for text in source)


def _parse(
    path: Path, source: Iterator[str], separator: str, skipped: int, width: int, padded: bool = True
) -> Rows:
    csv.field_size_limit(_LONGEST["document"])
    source = _stray_quotes_kept(source, width) if separator == "\t" else source
    reader = csv.reader(source, delimiter=separator, skipinitialspace=padded, strict=True)
    line = skipped
    try:
        for row in reader:
            line = skipped + reader.line_num
            if any(row):
                yield line, row
    except csv.Error as error:
        raise RecencyError(
            f"{path}, line {line + 1}: {error}. Close its quote, and double a quote inside quotes."
        ) from None


def _stray_quotes_kept(source: Iterator[str], width: int) -> Iterator[str]:
    """Most tools write TSV with no quoting, so there a quote that encloses no cell is text.

    A quote that is left open starts a cell of several lines, unless whole rows stand on both sides.
    """
    text, inside = next(source, None), False
    while text is not None:
        following = next(source, None)
        cells = text.rstrip("\n").split("\t") if '"' in text else []
        stray = [c.lstrip(" ")[:1] == '"' and not _QUOTED.fullmatch(c) for c in cells]
        if any(stray) and not inside and len(cells) == width:
            whole_next = following is None or following.count("\t") == width - 1
            if whole_next or not _OPEN.fullmatch(cells[-1]):
                escaped = ('"' + cell.replace('"', '""') + '"' for cell in cells)
                cells = [e if odd else c for c, e, odd in zip(cells, escaped, stray, strict=True)]
                text = "\t".join(cells) + "\n"
        if cells:
            inside = bool(_ENDS_OPEN.fullmatch('"' * inside + text))
        yield text
        text = following


def _repeated(pattern: str) -> str:
    """Repeat `pattern` possessively, so that a long cell takes no memory to match.

    Before 3.11.5 (Debian 12 has 3.11.2), Python keeps the part that a failed repetition matched.
    The last alternative, which never matches, makes it give that back.
    """
    return f"(?:{pattern}|(?!))*+"


_INNER = _repeated('[^"]|""')
_QUOTED = re.compile(rf' *"{_INNER}"')
_OPEN = re.compile(rf' *"{_INNER}')
_ENDS_OPEN = re.compile(_repeated(rf'(?: *+"{_INNER}"|(?! *")[^\t]*+)\t') + rf' *"{_INNER}')
