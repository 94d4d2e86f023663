"""Write staged batches as a Zarr store with one chunk per layer and token."""

import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore

from recency.activations.positions import Frame
from recency.activations.staging import Staged, batches
from recency.plumbing.cores import cores
from recency.plumbing.disk import require_disk
from recency.plumbing.files import replacing
from recency.plumbing.hashing import checksum
from recency.plumbing.manifests import CHECKSUMS, FORMAT_VERSIONS, versions
from recency.settings.footprint import cache_disk

LOGIT_STATISTICS = ["entropy", "max", "logsumexp", "mean", "std", "skewness", "kurtosis"]
CHUNK_BYTES = 100_000_000
_WRITE_BYTES = 16_000_000  # small chunks are compressed together, in parallel
_MOST_WRITERS = 8  # Each holds about three copies of what it writes.
# A folder for each chunk would slow every DVC command, which walks them all.
_FLAT: Any = {"name": "default", "separator": "."}

Labelled = Mapping[str, tuple[tuple[str, ...], Any]]  # name -> (dimensions, values)


@dataclass(frozen=True)
class Labels:
    """Everything that a cache holds besides its activations and logit statistics.

    Attributes:
        frame: The labels of the layer and token axes.
        aliases: Each entity's alias or name.
        cohorts: Each entity's cohort.
        attributes: Attributes of the whole dataset, such as its prompt and its model.
        by: The name and the values of the view's extra dimension, if it has one.
        coordinates: The dimensions and the values of any further coordinates, by name.
    """

    frame: Frame
    aliases: Sequence[str]
    cohorts: Sequence[str]
    attributes: Mapping[str, Any]
    by: tuple[str, Sequence[Any]] | None = None
    coordinates: Labelled = field(default_factory=dict)


def require_room(folder: Path, frame: Frame, rows: int, hidden: int, smaller: str) -> None:
    """Refuse to capture unless the disk can hold the staged batches and the store side by side.

    Args:
        folder: A path on the disk that the cache will be written to.
        frame: The layers and tokens that are kept.
        rows: The number of entities, times the number of slices of any extra dimension.
        hidden: The model's hidden size. Each value is taken to be a float16.
        smaller: Advice on how to make the cache smaller, for the message.
    """
    depth = len(frame.layers)
    size = sum(cache_disk(rows * hidden, depth * len(frame.tokens), depth * sum(frame.varies)))
    require_disk(folder, size, "This activation cache", smaller)


@contextmanager
def _patient(folder: Path) -> Iterator[LocalStore]:
    """Yield a store that holds back the first error in writing until the context ends.

    When one write fails, Zarr raises at once and lets its other writes go on in the background,
    where they would make new files in a folder that is being removed.
    """
    errors: list[OSError] = []

    async def unless_failed(write: Callable[[], Awaitable[None]]) -> None:
        try:
            if not errors:
                await write()
        except OSError as error:
            errors.append(error)

    class Store(LocalStore):
        async def set(self, key: str, value: Any) -> None:
            await unless_failed(partial(super().set, key, value))

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            await unless_failed(partial(super().set_if_not_exists, key, value))

    try:
        yield Store(folder)
    finally:
        if errors:
            raise errors[0]


def write_store(path: Path, staging: Path, labels: Labels) -> None:
    """Turn the batches in `staging` into the cache at `path`, whole or not at all."""
    frame, count = labels.frame, len(labels.aliases)
    extra = (labels.by[0],) if labels.by else ()
    slices = [Staged(staging, i, count) for i in range(len(labels.by[1]) if labels.by else 1)]
    coordinates: dict[str, tuple[tuple[str, ...], Any]] = {
        "entity": (("entity",), np.arange(count)),
        "alias": (("entity",), labels.aliases),
        "cohort": (("entity",), labels.cohorts),
        "layer": (("layer",), frame.layers),
        "token": (("token",), frame.tokens),
        "token_text": (("token",), frame.texts),
        "varies": (("token",), frame.varies),
        **({labels.by[0]: (extra, labels.by[1])} if labels.by else {}),
        **labels.coordinates,
    }
    attributes = {
        "kind": "cache",
        "format_version": FORMAT_VERSIONS["cache"],
        "depth": frame.depth,
        "last_token": frame.last_token,
        "versions": versions(),
        **labels.attributes,
        "coordinates": " ".join(coordinates),  # how xarray tells them from variables
    }
    writers = ThreadPoolExecutor(min(cores(), _MOST_WRITERS))
    with replacing(path) as draft, warnings.catch_warnings(), _patient(draft) as store, writers:
        warnings.filterwarnings("ignore", "Consolidated metadata")
        group = zarr.create_group(store, attributes=attributes)
        for name, (dimensions, values) in coordinates.items():
            _write_small(group, name, dimensions, np.asarray(values))
        if batches(staging, 0, "stats"):
            stats = np.stack([_statistics(staging, i) for i in range(len(slices))], axis=1)
            dimensions = ("entity", *extra, "token", "statistic")
            _write_small(group, "logit_stats", dimensions, stats if extra else stats[:, 0])
            _write_small(group, "statistic", ("statistic",), np.array(LOGIT_STATISTICS))
        _write_resid(group, slices, count, frame, extra, writers)
        chunks = sorted(file.relative_to(draft).as_posix() for file in draft.glob("*/c.*"))
        sums = writers.map(lambda chunk: checksum((draft / chunk).read_bytes()), chunks)
        group.attrs[CHECKSUMS] = dict(zip(chunks, sums, strict=True))
        zarr.consolidate_metadata(store)


def _statistics(staging: Path, index: int) -> np.ndarray:
    return np.concatenate([np.load(path) for _, path in batches(staging, index, "stats")])


def _create(group: zarr.Group, name: str, dtype: Any, **layout: Any) -> zarr.Array:
    # Every chunk is written, so that a reader may treat a missing one as damage. Readers that do
    # not will see NaN rather than zeros.
    floating = dtype is not str and np.dtype(dtype).kind == "f"
    return group.create_array(
        name,
        dtype=dtype,
        fill_value=np.nan if floating else None,
        chunk_key_encoding=_FLAT,
        compressors=ZstdCodec(level=1, checksum=True),
        config={"write_empty_chunks": True},
        **layout,
    )


def _write_small(
    group: zarr.Group, name: str, dimensions: tuple[str, ...], values: np.ndarray
) -> None:
    dtype = str if values.dtype.kind in "UO" else values.dtype
    layout = {"shape": values.shape, "chunks": values.shape, "dimension_names": dimensions}
    _create(group, name, dtype, **layout)[...] = values


def _write_resid(
    group: zarr.Group,
    slices: list[Staged],
    count: int,
    frame: Frame,
    extra: tuple[str, ...],
    writers: Executor,
) -> None:
    dtype, hidden = np.result_type(*(part.dtype for part in slices)), slices[0].hidden
    height = min(count, max(1, CHUNK_BYTES // (hidden * dtype.itemsize)))
    width, together = len(frame.tokens), max(1, _WRITE_BYTES // (height * hidden * dtype.itemsize))
    resid = _create(
        group,
        "resid",
        dtype,
        shape=(count, *(len(slices) for _ in extra), len(frame.layers), width, hidden),
        chunks=(height, *(1 for _ in extra), 1, 1, hidden),
        dimension_names=("entity", *extra, "layer", "token", "hidden"),
    )

    def write(corner: tuple[int, int, int, int]) -> None:
        index, layer, token, row = corner
        tokens, rows = range(width)[token : token + together], range(count)[row : row + height]
        block = slices[index].read(layer, tokens, rows, dtype).transpose(1, 0, 2)
        where: Any = (*(index for _ in extra), layer, slice(token, tokens.stop))
        resid[(slice(row, rows.stop), *where)] = block

    corners = product(
        range(len(slices)),
        range(len(frame.layers)),
        range(0, width, together),
        range(0, count, height),
    )
    list(writers.map(write, corners))
