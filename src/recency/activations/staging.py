"""Keep batches of activations on disk until they can be rearranged into a cache.

A chunk of the store holds all entities, and small writes into big chunks are very slow. Files are
named `<slice>-<first entity>`, where a slice is one value of a view's extra dimension.
"""

from pathlib import Path

import numpy as np

from recency.plumbing.errors import RecencyError
from recency.plumbing.files import replacing

HALF_MAX = 65_504.0


def stage(
    folder: Path, index: int, start: int, resid: np.ndarray, stats: np.ndarray | None
) -> None:
    """Write one batch's activations, and any logit statistics, each file whole or not at all.

    Args:
        folder: The staging folder.
        index: The slice that the batch belongs to, which is 0 without an extra dimension.
        start: The number of the batch's first entity.
        resid: The activations, (layer, token, entity, hidden).
        stats: The logit statistics, (entity, token, statistic), or None.
    """
    for kind, array in (("resid", resid), ("stats", stats)):
        if array is not None:
            with replacing(folder / f"{index}-{start}.{kind}.npy") as draft:
                np.save(draft, array)


def batches(folder: Path, index: int, kind: str) -> list[tuple[int, Path]]:
    """List the first entity and the file of each batch of a slice; `kind` is "resid" or "stats"."""
    paths = folder.glob(f"{index}-*.{kind}.npy")
    return sorted((int(path.name.split("-")[1].split(".")[0]), path) for path in paths)


class Staged:
    """A reader of one slice's staged batches, which refuses them unless they cover all entities.

    It reads files instead of mapping them, so that nothing stays in the process's memory.
    """

    def __init__(self, folder: Path, index: int, entities: int) -> None:
        self._parts = []
        end = 0
        for at, path in batches(folder, index, "resid"):
            mapped = np.load(path, mmap_mode="r")  # one at a time, since each holds its file open
            self._parts.append((at, path, mapped.offset, mapped.shape, mapped.dtype))
            end = end + mapped.shape[2] if at == end else -1
        if end != entities:
            raise RecencyError(f"{folder} lacks some batches. Run the command again.")
        self.dtype = np.result_type(*{dtype for *_, dtype in self._parts})
        self.hidden = self._parts[0][3][3]

    def read(self, layer: int, tokens: range, rows: range, dtype: np.dtype) -> np.ndarray:
        """Gather one layer's (token, entity, hidden) activations for the entities `rows`.

        `layer` and `tokens` count along the staged axes, and are not the model's own numbers.
        """
        block = np.empty((len(tokens), len(rows), self.hidden), dtype)
        for start, path, offset, (_, width, count, hidden), kind in self._parts:
            low, high = max(start, rows.start), min(start + count, rows.stop)
            if low < high:
                skip = (layer * width + tokens.start) * count * hidden * kind.itemsize
                part = np.fromfile(path, kind, len(tokens) * count * hidden, offset=offset + skip)
                part = part.reshape(len(tokens), count, hidden)[:, low - start : high - start]
                block[:, low - rows.start : high - rows.start] = part
        return block
