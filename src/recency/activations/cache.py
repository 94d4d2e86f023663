"""Read an activation cache. Damage is an error here, never a number."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr
import zarr
from zarr.storage import LocalStore, WrapperStore

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import BUILD, CHECKSUMS, RESTORE, check_format, checksum
from recency.recipe.layers import fixed_layer


class Cell(NamedTuple):
    """One layer at one token."""

    layer: int
    token: int


class _Checked(WrapperStore):
    """Zarr reads a missing chunk as its fill value, and one from elsewhere as its own, silently."""

    def __init__(self, store: Any, checksums: Mapping[str, str] | None = None) -> None:
        super().__init__(store)
        self.checksums = checksums

    def _with_store(self, store: Any) -> "_Checked":
        return _Checked(store, self.checksums)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await super().get(key, prototype, byte_range)
        if not re.search("/c[./]", key):  # release 0.1 kept chunks in folders
            return found
        if found is None:
            problem = "is missing"
        elif self.checksums is not None and checksum(found.to_bytes()) != self.checksums.get(key):
            problem = "is altered, or belongs elsewhere"
        else:
            return found
        raise RecencyError(f"The cache {self._store} is damaged: {key} {problem}. {RESTORE}")


@contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise RecencyError(
            f"The cache {where} is damaged: {first_line(error)}. {RESTORE}"
        ) from None


def open_store(store: Any, where: object) -> xr.Dataset:
    """A Zarr store as a dataset. `resid` stays lazy and reads as float32; labels are plain text."""
    with _reading(where):
        attributes = zarr.open_group(store, mode="r", zarr_format=3).attrs.asdict()
        check_format("cache", attributes, where)
        checked = _Checked(store, cast(Any, attributes.get(CHECKSUMS)))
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
    data.encoding |= {"source": str(where), "placed": CHECKSUMS in attributes}
    return data


def _text(values: np.ndarray) -> np.ndarray:
    return values.astype(object).astype(str)


@dataclass(frozen=True)
class Cache:
    """A dataset of activations with checked reads. `data` is the dataset itself."""

    data: xr.Dataset

    @classmethod
    def open(cls, path: Path) -> "Cache":
        """The cache at `path`, lazily."""
        if not path.is_dir():
            raise RecencyError(f"There is no cache {path}. {BUILD}")
        return cls(open_store(LocalStore(path.resolve(), read_only=True), path))

    def at(self, **where: Any) -> "Cache":
        """One slice of a view's extra dimension."""
        return Cache(self.data.sel(where))

    def values(self, name: str, **where: Any) -> np.ndarray:
        """One variable at the labels `where`, in memory. Floats are float32 and all finite."""
        source = self.data.encoding.get("source", "")
        with _reading(source):
            values = self.data[name].sel(where).to_numpy()
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
            if not np.isfinite(values).all():
                raise RecencyError(
                    f"The cache {source} is damaged: {name} is not finite. {RESTORE}"
                )
        return _text(values) if values.dtype.kind in "OT" else values

    def column(self, cell: Cell) -> np.ndarray:
        """(entity, hidden), in float32."""
        return self.values("resid", layer=cell.layer, token=cell.token)

    @property
    def cohorts(self) -> np.ndarray:
        """Each entity's cohort, (entity,)."""
        return self.values("cohort")

    @property
    def blocks(self) -> np.ndarray | None:
        """Each entity's block of balanced aliases, (entity,); None for other aliases."""
        return self.values("block") if "block" in self.data.coords else None

    @property
    def tokens(self) -> list[int]:
        """Those that differ between entities."""
        return self.values("token")[self.values("varies")].tolist()

    @property
    def cells(self) -> list[Cell]:
        """Every kept layer at every token that differs between entities."""
        return [Cell(int(layer), token) for layer in self.values("layer") for token in self.tokens]

    @property
    def fixed_cell(self) -> Cell | None:
        """The paper's, if it is kept: the last token, 13/16 of the way up."""
        cell = Cell(fixed_layer(self.data.attrs["depth"]), self.data.attrs["last_token"])
        return cell if cell in self.cells else None

    def require_fixed_cell(self) -> Cell:
        """`fixed_cell`, or an error that says what to capture."""
        if (cell := self.fixed_cell) is None:
            raise RecencyError(
                f"This study reads layer {fixed_layer(self.data.attrs['depth'])} at the last "
                "token. Keep them in capture.layers and capture.tokens."
            )
        return cell

    def token_text(self, token: int) -> str:
        """What stands at the position `token`."""
        return str(self.values("token_text", token=token))

    def require_same_entities(self, other: "Cache") -> None:
        """Refuse `other` unless its rows are the same aliases in the same order."""
        if not np.array_equal(self.values("alias"), other.values("alias")):
            raise RecencyError("These caches hold different entities. Use caches of one corpus.")

    def differs_from(self, other: "Cache") -> bool:
        """Whether the last cell's activations differ from `other`'s by more than rounding."""
        ours, theirs = (cache.column(self.cells[-1]) for cache in (self, other))
        return bool(np.linalg.norm(ours - theirs) > 1e-3 * np.linalg.norm(ours - ours.mean(0)))

    def verify(self) -> int:
        """Read every chunk, and return how many columns there are."""
        for name in set(self.data.variables) - {"resid"}:
            self.values(name)
        axes = self.data["resid"].dims[1:-1]
        sizes = [self.data.sizes[axis] for axis in axes]
        for index in np.ndindex(*sizes):
            Cache(self.data.isel(dict(zip(axes, index, strict=True)))).values("resid")
        return math.prod(sizes)
