"""Batches on disk, waiting to become columns.

A chunk of the store holds all entities, and small writes into big chunks are very slow. Files are
named `<slice>-<first entity>`; a slice is one value of a view's extra dimension.
"""

from pathlib import Path

import numpy as np

from recency.plumbing.errors import RecencyError
from recency.plumbing.files import replacing

HALF_MAX = 65_504.0


def stage(
    folder: Path, index: int, start: int, resid: np.ndarray, stats: np.ndarray | None
) -> None:
    """`resid` is (layer, token, entity, hidden) and `stats` is (entity, token, statistic)."""
    for kind, array in (("resid", resid), ("stats", stats)):
        if array is not None:
            with replacing(folder / f"{index}-{start}.{kind}.npy") as draft:
                np.save(draft, array)


def batches(folder: Path, index: int, kind: str) -> list[tuple[int, Path]]:
    """The first entity and the file of each batch of one slice. `kind` is resid or stats."""
    found = folder.glob(f"{index}-*.{kind}.npy")
    return sorted((int(path.name.split("-")[1].split(".")[0]), path) for path in found)


class Staged:
    """One slice's batches. Reads go through the file system, so they leave nothing resident."""

    def __init__(self, folder: Path, index: int, entities: int) -> None:
        self._parts = []
        end = 0
        for at, path in batches(folder, index, "resid"):
            found = np.load(path, mmap_mode="r")  # one at a time, since each holds its file open
            self._parts.append((at, path, found.offset, found.shape, found.dtype))
            end = end + found.shape[2] if at == end else -1
        if end != entities:
            raise RecencyError(f"{folder} lacks some batches. Delete it and run the stage again.")
        self.dtype = np.result_type(*{dtype for *_, dtype in self._parts})
        self.hidden = self._parts[0][3][3]

    def read(self, layer: int, tokens: range, rows: range, dtype: np.dtype) -> np.ndarray:
        """(token, entity, hidden)."""
        block = np.empty((len(tokens), len(rows), self.hidden), dtype)
        for start, path, offset, (_, width, count, hidden), kind in self._parts:
            low, high = max(start, rows.start), min(start + count, rows.stop)
            if low < high:
                skip = (layer * width + tokens.start) * count * hidden * kind.itemsize
                part = np.fromfile(path, kind, len(tokens) * count * hidden, offset=offset + skip)
                part = part.reshape(len(tokens), count, hidden)[:, low - start : high - start]
                block[:, low - rows.start : high - rows.start] = part
        return block
