"""Read an activation cache. Damage is an error here, never a number."""

import errno
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress, product
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import LocalStore, WrapperStore

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import BUILD, RESTORE
from recency.plumbing.hashing import checksum
from recency.plumbing.manifests import CHECKSUMS, check_format
from recency.plumbing.names import names_of
from recency.settings.layers import fixed_layer


class Cell(NamedTuple):
    """A place in a cache, which holds one activation vector for each entity.

    Attributes:
        layer: The block whose output is meant, counted from 0.
        token: The token's label on the cache's `token` axis, usually its position in the prompt.
    """

    layer: int
    token: int


class _Checked(WrapperStore):
    """A Zarr store that refuses any chunk that is missing or does not match its checksum.

    Zarr reads a missing chunk as its fill value, and one from elsewhere as its own, silently.

    Args:
        store: The store to read.
        checksums: Each chunk's checksum by its key, if the cache has them.
        checked: How the keys of the chunks to check begin.
    """

    def __init__(
        self, store: Store, checksums: Mapping[str, str] | None = None, checked: str = ""
    ) -> None:
        super().__init__(store)
        self.checksums, self.checked = checksums, checked

    def _with_store(self, store: Store) -> "_Checked":
        return _Checked(store, self.checksums, self.checked)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return self._checked(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        """Check the reads that later versions of Zarr make outside their event loop, too."""
        return self._checked(key, self._store.get_sync(key, **options))

    def _checked(self, key: str, chunk: Buffer | None) -> Buffer | None:
        if not (key.startswith(self.checked) and re.search("/c[./]", key)):
            return chunk
        if chunk is None:
            problem = "is missing"
        elif self.checksums is not None and checksum(chunk.to_bytes()) != self.checksums.get(key):
            problem = "is altered, or belongs elsewhere"
        else:
            return chunk
        raise RecencyError(f"The cache {self._store} is damaged: {key} {problem}. {RESTORE}")


@contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        if getattr(error, "errno", None) not in (None, errno.ENOENT):  # the machine's fault
            raise RecencyError(f"Cannot read the cache {where}: {first_line(error)}.") from None
        raise RecencyError(
            f"The cache {where} is damaged: {first_line(error)}. {RESTORE}"
        ) from None


def open_store(store: Store, where: object) -> xr.Dataset:
    """Open a Zarr store of activations as a dataset whose chunks are checked as they are read.

    Args:
        store: The store, which may be local or remote.
        where: Its path or address, for error messages.

    Returns:
        A dataset in which `resid` stays lazy and reads as float32, and text labels are plain
        strings.
    """
    with _reading(where):
        group = zarr.open_group(store, mode="r", zarr_format=3)
        attributes = group.attrs.asdict()
        check_format("cache", attributes, where)
        # xarray gives the activations attributes, which ours lack. In a copy that it wrote, the
        # checksums are the original's, and a chunk of labels that are all zero is left out.
        is_copy = bool(group["resid"].attrs)
        checksums = None if is_copy else cast(Any, attributes.get(CHECKSUMS))
        checked = _Checked(store, checksums, "resid/" if is_copy else "")
        data = xr.open_zarr(checked, chunks=None, consolidated=True, zarr_format=3)
        # Unpacking by a scale of one is xarray's way to change a dtype without reading anything.
        stored = data["resid"].dtype
        data["resid"].attrs["scale_factor"] = np.float32(1)
        data = xr.decode_cf(data)
        data["resid"].encoding = {"stored_dtype": stored.name}
        texts = {name: part for name, part in data.coords.items() if part.dtype.kind in "OT"}
        data = data.assign_coords(
            {name: (part.dims, _text(part.values)) for name, part in texts.items()}
        )
    data.attrs.pop(CHECKSUMS, None)
    data.encoding |= {"source": str(where), "placed": checksums is not None}
    return data


def _text(values: np.ndarray) -> np.ndarray:
    return values.astype(object).astype(str)


@dataclass(frozen=True)
class Cache:
    """A model's activations for a set of entities, with reads that refuse damaged data.

    Attributes:
        data: The dataset itself. Its variable `resid` has the dimensions
            (entity, layer, token, hidden). A view may add one more after `entity`, such as `epoch`.
            A probe needs only `entity` and `hidden`, and no coordinate.
        pool: With `mean` or `concatenate`, each layer has a single column, at token 0. It is made
            of all the tokens from the alias on.
    """

    data: xr.Dataset
    pool: str | None = field(default=None, kw_only=True)

    @classmethod
    def open(cls, path: Path) -> "Cache":
        """Open the cache in the folder `path`, without reading its activations yet."""
        if not path.is_dir():
            raise RecencyError(f"There is no cache {path}. {BUILD}")
        if not any((path / name).exists() for name in ("zarr.json", "resid")):
            raise RecencyError(f"{path} is not a recency cache. Check the path.")
        return cls(open_store(LocalStore(path.resolve(), read_only=True), path))

    def at(self, **where: Any) -> "Cache":
        """Select one value of a view's extra dimension, as in `cache.at(epoch=3)`."""
        return replace(self, data=self.data.sel(where))

    def values(self, name: str, **where: Any) -> np.ndarray:
        """Read the variable or coordinate `name` into memory, at the labels that `where` selects.

        Floats arrive as float32, and any that is not finite is refused.
        """
        try:
            selected = self.data[name].sel(where)
        except KeyError:
            at = "".join(f" at {key} {value}" for key, value in where.items())
            raise RecencyError(f"These activations have no {name}{at}.") from None
        with _reading(self.data.encoding.get("source", "")):
            values = selected.to_numpy()
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
            if not np.isfinite(values).all():
                raise RecencyError(f"Some values of {name} are not finite. Leave those rows out.")
        return _text(values) if values.dtype.kind in "OT" else values

    def column(self, cell: Cell) -> np.ndarray:
        """Read every entity's activation at one layer and token, as float32 (entity, hidden)."""
        if not self.pool:
            resid = self.data["resid"]
            where = {axis: label for axis, label in cell._asdict().items() if axis in resid.dims}
            return self.values("resid", **where).astype(np.float32, copy=False)
        single = replace(self, pool=None)
        columns = (single.column(Cell(cell.layer, token)) for token in single.tokens)
        if self.pool == "concatenate":
            return np.hstack(list(columns))
        return sum(columns, next(columns)) / len(single.tokens)

    @property
    def width(self) -> int:
        """The number of features in a column."""
        joined = len(replace(self, pool=None).tokens) if self.pool == "concatenate" else 1
        return joined * self.data.sizes["hidden"]

    @property
    def site(self) -> str:
        """The part of a block that was read: `resid`, `attention`, `mlp` or `neurons`.

        It is empty for features that are no whole cache, and so do not say.
        """
        return self.data.attrs.get("site", "resid" if "depth" in self.data.attrs else "")

    @property
    def names(self) -> np.ndarray | None:
        """Each entity's alias or name, (entity,), or None if the rows have none."""
        return names_of(self.data)

    @property
    def aliases(self) -> np.ndarray:
        """Each entity's name for a table, or else its row's number."""
        return np.arange(self.data.sizes["entity"]) if self.names is None else self.names

    @property
    def cohorts(self) -> np.ndarray:
        """The name of each entity's cohort, (entity,)."""
        return self.values("cohort")

    @property
    def blocks(self) -> np.ndarray | None:
        """The block that each entity is in, (entity,), or None if there are no blocks."""
        return self.values("block") if "block" in self.data.coords else None

    @property
    def of_documents(self) -> bool:
        """Whether the entities are documents, so that the last token ends their trained text."""
        return self.data.attrs.get("subjects") == "documents"

    def _labels(self, name: str, absent: list[Any]) -> list[Any]:
        is_there = name in self.data.coords or name in self.data.dims
        return np.atleast_1d(self.data[name]).tolist() if is_there else absent

    @property
    def layers(self) -> list[int]:
        """The kept layers. Activations with no such axis have the one layer 0."""
        return self._labels("layer", [0])

    @property
    def token_texts(self) -> dict[int, str]:
        """The text of each kept token by its position, or a placeholder such as "[alias 1]"."""
        if self.pool:
            return {0: f"[pooled: {self.pool}]"}
        tokens = self._labels("token", [0])
        return dict(zip(tokens, self._labels("token_text", [""] * len(tokens)), strict=True))

    @property
    def tokens(self) -> list[int]:
        """The kept token positions whose activations differ between entities: from the alias on."""
        every = list(self.token_texts)
        varies = [True] if self.pool else self._labels("varies", [True] * len(every))
        return list(compress(every, varies))

    @property
    def cells(self) -> list[Cell]:
        """The cells worth probing, which are all the kept layers at each of `tokens`."""
        return [Cell(*place) for place in product(self.layers, self.tokens)]

    @property
    def fixed_cell(self) -> Cell | None:
        """The cell that the paper reads (last token, 13/16 of the depth), or None if not kept."""
        attributes = self.data.attrs
        if self.pool or "depth" not in attributes or not {"layer", "token"} <= {*self.data.coords}:
            return None
        cell = Cell(fixed_layer(attributes["depth"]), attributes["last_token"])
        return cell if cell in self.cells else None

    def require_fixed_cell(self) -> Cell:
        """Return the cell that the paper reads, or raise an error that says what to capture."""
        if (cell := self.fixed_cell) is None:
            raise RecencyError(
                f"This study reads layer {fixed_layer(self.data.attrs['depth'])} at the last "
                "token. Keep them in capture.layers and capture.tokens."
            )
        return cell

    def require_same_entities(self, other: "Cache") -> None:
        """Refuse `other` unless its rows are the same entities in the same order."""
        if not self.has_rows_of(other):
            raise RecencyError("These caches hold different entities. Use caches of one corpus.")

    def has_rows_of(self, other: "Cache") -> bool:
        """Say whether both have the same names in order or, without names, equally many rows."""
        if self.names is None or other.names is None:
            return self.data.sizes["entity"] == other.data.sizes["entity"]
        return np.array_equal(self.names, other.names)

    def differs_from(self, other: "Cache") -> bool:
        """Return whether two caches' activations at the last cell differ by more than rounding."""
        ours, theirs = (cache.column(self.cells[-1]) for cache in (self, other))
        return bool(np.linalg.norm(ours - theirs) > 1e-3 * np.linalg.norm(ours - ours.mean(0)))

    def verify(self) -> int:
        """Read and check every chunk, and return the number of (entity, hidden) columns."""
        for name in set(self.data.variables) - {"resid"}:
            self.values(name)
        axes = self.data["resid"].dims[1:-1]
        sizes = [self.data.sizes[axis] for axis in axes]
        for index in np.ndindex(*sizes):
            Cache(self.data.isel(dict(zip(axes, index, strict=True)))).values("resid")
        return math.prod(sizes)
