"""The raw rows of a file that a user brings, one module for each kind of file."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from recency.plumbing.errors import RecencyError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LONG_WINDOW = {"options": {zstd.DecompressionParameter.window_log_max: 31}}  # as by `zstd --long`
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50  # rows

Line = int | str  # a line's number, with its file's name if the table has several
Rows = Iterator[tuple[Line, Sequence[object]]]  # the header comes first


@dataclass(frozen=True)
class Request:
    """What a reader should look for in a file.

    Attributes:
        is_header: Whether a row, given as the `column_key` of each cell, is the header.
        documents: For a table whose cells are long texts, the keys of the columns that may be
            needed. Empty for an ordinary table.
        any_length: Whether it may have over `MAX_ROWS` rows, as a training log may.
    """

    is_header: Callable[[list[str]], bool]
    documents: Sequence[str] = ()
    any_length: bool = False


def column_key(name: object) -> str:
    """Return one key for spellings of a column such as 'Birth Year' and 'birth_year'."""
    return re.sub(r"[\W_]+", "", str("" if name is None else name).casefold())


def check_rows(count: int, path: object) -> None:
    """Refuse a table of `count` rows if that is too many."""
    if count > MAX_ROWS:
        raise RecencyError(f"{path} has over {MAX_ROWS:,} rows. Keep just the rows you need.")


def kind_of(path: Path) -> str:
    """Return a file's suffix in lower case, looking past that of any compression."""
    packed = infer_compression(path.name.lower())
    return (Path(path.stem) if packed else path).suffix.lower()


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for its bytes, decompressed as its suffix says."""
    packing = infer_compression(path.name.lower())
    options = _LONG_WINDOW if packing == "zstd" else {}
    with path.open("rb") as raw, compr[packing](raw, mode="rb", **options) as file:
        yield file
