"""Read formats whose rows name their own columns: Parquet, Arrow, JSON, datasets and frames.

A field of a nested object is a column too, with a name such as `meta.date`.
"""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.tables.rows import (
    HEADER_WITHIN,
    Request,
    Rows,
    check_rows,
    column_key,
    unpacked,
)
from recency.tables.rows.text import lines, survey

if TYPE_CHECKING:
    import pyarrow

_MOST_COLUMNS = 1000  # Objects whose keys are data, such as ids, would give a column for each.


def parquet_rows(path: Path, request: Request) -> Rows:
    """Yield a Parquet file's rows, a batch at a time, and for a log only the needed columns."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as raw:
        bare = raw.read(4) == b"PAR1"  # pandas writes name.parquet.gz with the packing inside
    with nullcontext(path) if bare else unpacked(path) as source, ParquetFile(source) as file:
        if not request.any_length:
            check_rows(file.metadata.num_rows, path)
        empty = file.schema_arrow.empty_table()
        if request.documents and request.is_header(
            list(map(column_key, _flat(empty).column_names))
        ):
            keys = {
                name: map(column_key, _flat(empty.select([name])).column_names)
                for name in empty.column_names
            }
            empty = empty.select([name for name in keys if {*keys[name]} & {*request.documents}])
        yield from _batch_rows(empty, file.iter_batches(1024, columns=empty.column_names))


def arrow_rows(path: Path, _: Request) -> Rows:
    """Yield the rows of an Arrow file, or of the Arrow stream that `datasets` saves."""
    from pyarrow import ipc

    with unpacked(path) as source:
        if source.read(8)[:6] != b"ARROW1":  # the file format is the stream after this mark
            source.seek(0)
        stream = ipc.open_stream(source)
        yield from _batch_rows(stream.schema.empty_table(), stream)


def _flat(table: "pyarrow.Table") -> "pyarrow.Table":
    flatter = table.flatten()
    return table if flatter.column_names == table.column_names else _flat(flatter)


def _batch_rows(empty: "pyarrow.Table", batches: Iterable["pyarrow.RecordBatch"]) -> Rows:
    tables = (_flat(empty.from_batches([batch])) for batch in batches)
    parts = (zip(*(column.to_pylist() for column in part.columns), strict=True) for part in tables)
    yield from enumerate(chain([_flat(empty).column_names], chain.from_iterable(parts)), 1)


def json_rows(path: Path, request: Request) -> Rows:
    """Yield the objects of a file that has one on each line, or that is one array of them."""
    with unpacked(path) as raw:
        is_array = raw.read(1000).removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"["
    if not is_array:
        survey(path, request, quoted_line_ends=False)
        yield from record_rows(lambda: _objects(path), request)
        return
    with unpacked(path) as raw:
        records = json.load(io.TextIOWrapper(raw, "utf-8-sig"))
    if not all(isinstance(record, dict) for record in records):
        raise RecencyError(f"{path} should be an array of objects, one for each row.")
    yield from record_rows(lambda: enumerate(records, 1), request)


def record_rows(
    records: Callable[[], Iterator[tuple[int, Mapping[str, Any]]]], request: Request
) -> Rows:
    """Yield numbered objects as rows. Any of them may bring a new key, so they are read twice.

    Of a log's keys, the columns are those that may be needed and those of its first few objects.
    """
    key, wanted = lru_cache(10_000)(column_key), set(request.documents)

    spellings: dict[str, str] = {}

    def fields(record: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        objects = [("", "", record)]
        for prefix, path, part in objects:  # the list grows, so outer fields come first and prevail
            for name, value in part.items():
                values.setdefault(column := prefix + key(name), value)
                if column not in spellings and len(spellings) < _MOST_COLUMNS:
                    spellings[column] = f"{path}{name}"
                if isinstance(value, dict):
                    objects.append((column, f"{path}{name}.", value))
        return values

    found: dict[str, None] = {}
    for count, (_, record) in enumerate(progress(records(), "Finding columns", unit=" rows")):
        names = fields(record).keys()
        if len(found) < _MOST_COLUMNS and (not wanted or count < HEADER_WITHIN):
            found |= dict.fromkeys(islice(names, _MOST_COLUMNS))
        found |= dict.fromkeys(names & wanted)
    yield 0, [spellings.get(column, column) for column in found]
    for line, record in records():
        yield line, list(map(fields(record).get, found))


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
    """Yield a data frame's rows, numbered from 1, with a named index as a column too."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    for name, column in list(frame.select_dtypes(exclude="number").items()):
        if any(isinstance(cell, dict) for cell in column):
            inner = pd.json_normalize([cell if isinstance(cell, dict) else {} for cell in column])
            frame = pd.concat([frame, inner.add_prefix(f"{name}.").set_axis(frame.index)], axis=1)
    yield 0, list(frame.columns)
    for line, row in enumerate(frame.itertuples(index=False, name=None), 1):
        yield line, [None if pd.api.types.is_scalar(c) and pd.isna(c) else c for c in row]
