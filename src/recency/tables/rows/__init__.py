"""The raw rows of a file that a user brings, one module for each kind of file."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from recency.plumbing.errors import RecencyError

MAX_ROWS = 5_000_000
HEADER_WITHIN = 50  # rows

Rows = Iterator[tuple[int, Sequence[object]]]  # each with its line number, the header first


@dataclass(frozen=True)
class Request:
    """What to look for. `is_header` takes a row's `column_key`s.

    With `documents`, the file is a log of any length whose cells are long texts, and only those
    columns are read.
    """

    is_header: Callable[[list[str]], bool]
    documents: Sequence[str] = ()


def column_key(name: object) -> str:
    """'Birth Year', 'birth_year' and 'birthYear' name one column."""
    return re.sub(r"[\W_]+", "", str("" if name is None else name).casefold())


def check_rows(count: int, path: object) -> None:
    """Refuse a table of `count` rows if that is too many."""
    if count > MAX_ROWS:
        raise RecencyError(f"{path} has over {MAX_ROWS:,} rows. Keep just the rows you need.")


def kind_of(path: Path) -> str:
    """The suffix under any compression's, in lower case."""
    packed = infer_compression(path.name.lower())
    return (Path(path.stem) if packed else path).suffix.lower()


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed as its suffix says."""
    with (
        path.open("rb") as raw,
        compr[infer_compression(path.name.lower())](raw, mode="rb") as file,
    ):
        yield file
