"""Formats whose rows name their own columns: Parquet, JSON lines and data frames."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from recency.plumbing.errors import RecencyError
from recency.tables.rows import (
    HEADER_WITHIN,
    Request,
    Rows,
    check_rows,
    column_key,
    unpacked,
)
from recency.tables.rows.text import lines


def parquet_rows(path: Path, request: Request) -> Rows:
    """A batch at a time."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as raw:
        bare = raw.read(4) == b"PAR1"  # pandas writes name.parquet.gz with the packing inside
    with nullcontext(path) if bare else unpacked(path) as source, ParquetFile(source) as file:
        if not request.documents:
            check_rows(file.metadata.num_rows, path)
        names = file.schema_arrow.names
        if request.documents and request.is_header(list(map(column_key, names))):
            names = [name for name in names if column_key(name) in request.documents]
        columns = (
            [part.to_pylist() for part in b.columns] for b in file.iter_batches(1024, columns=names)
        )
        body = chain.from_iterable(zip(*part, strict=True) for part in columns)
        yield from enumerate(chain([names], body), 1)


def json_rows(path: Path, request: Request) -> Rows:
    """One object on each line. The columns are the keys of the first few."""
    records, key = _objects(path), cache(column_key)
    head = list(islice(records, HEADER_WITHIN))
    columns = list(dict.fromkeys(key(name) for _, record in head for name in record))
    yield 0, columns
    for line, record in chain(head, records):
        values = {key(name): value for name, value in record.items()}
        yield line, [values.get(column) for column in columns]


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(lines(path, documents=True), 1):
        if text.strip():
            try:
                record = json.loads(text)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise RecencyError(
                    f"{path}, line {line} is not a whole JSON object. Write one on each line; if "
                    "the file is cut off, remove its last line."
                )
            yield line, record


def frame_rows(frame: pd.DataFrame) -> Rows:
    """With a named index as a column too. Row numbers count from 1."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    yield 0, list(frame.columns)
    for line, row in enumerate(frame.itertuples(index=False, name=None), 1):
        yield line, [None if pd.api.types.is_scalar(c) and pd.isna(c) else c for c in row]
