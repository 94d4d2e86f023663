"""Read an activation cache. Damage is an error here, never a number."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from zarr.storage import LocalStore, WrapperStore

from recency.activations.positions import fixed_layer
from recency.errors import RecencyError, first_line
from recency.files import RESTORE, check_format


class Cell(NamedTuple):
    layer: int
    token: int


class _NoGaps(WrapperStore):
    """Zarr reads a missing chunk as its fill value, silently."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await super().get(key, prototype, byte_range)
        if found is None and "/c/" in key:
            raise RecencyError(f"The cache {self._store} is damaged: {key} is missing. {RESTORE}")
        return found


@contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise RecencyError(
            f"The cache {where} is damaged: {first_line(error)}. {RESTORE}"
        ) from None


def open_store(store: Any, where: object) -> xr.Dataset:
    """Lazy: only indexes are read now."""
    with _reading(where):
        data = xr.open_zarr(_NoGaps(store), chunks=None, consolidated=True, zarr_format=3)
    check_format("cache", data.attrs, where)
    data.encoding["source"] = str(where)
    return data


@dataclass(frozen=True)
class Cache:
    data: xr.Dataset

    @classmethod
    def open(cls, path: Path) -> "Cache":
        if not path.is_dir():
            raise RecencyError(f"There is no cache {path}. Build it with `dvc repro`, or pull it.")
        return cls(open_store(LocalStore(path.resolve(), read_only=True), path))

    def at(self, **where: Any) -> "Cache":
        """One slice of a view's extra dimension."""
        return Cache(self.data.sel(where))

    def values(self, name: str, **where: Any) -> np.ndarray:
        source = self.data.encoding.get("source", "")
        with _reading(source):
            values = self.data[name].sel(where).to_numpy()
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
            if not np.isfinite(values).all():
                raise RecencyError(
                    f"The cache {source} is damaged: {name} is not finite. {RESTORE}"
                )
        return values.astype(object).astype(str) if values.dtype.kind in "OT" else values

    def column(self, cell: Cell) -> np.ndarray:
        """(entity, hidden), in float32."""
        return self.values("resid", layer=cell.layer, token=cell.token)

    @property
    def cohorts(self) -> np.ndarray:
        return self.values("cohort")

    @property
    def tokens(self) -> list[int]:
        """Those that differ between entities."""
        return self.values("token")[self.values("varies")].tolist()

    @property
    def cells(self) -> list[Cell]:
        return [Cell(int(layer), token) for layer in self.values("layer") for token in self.tokens]

    @property
    def fixed_cell(self) -> Cell | None:
        """The paper's, if it is kept: the last token, 13/16 of the way up."""
        cell = Cell(fixed_layer(self.data.attrs["depth"]), self.data.attrs["last_token"])
        return cell if cell in self.cells else None

    def require_fixed_cell(self) -> Cell:
        if (cell := self.fixed_cell) is None:
            raise RecencyError(
                f"This study reads layer {fixed_layer(self.data.attrs['depth'])} at the last "
                "token. Keep them in capture.layers and capture.tokens."
            )
        return cell

    def token_text(self, token: int) -> str:
        return str(self.values("token_text", token=token))

    def require_same_entities(self, other: "Cache") -> None:
        if not np.array_equal(self.values("alias"), other.values("alias")):
            raise RecencyError("These caches hold different entities. Run `dvc repro`.")

    def verify(self) -> int:
        """Read every chunk, and return how many columns there are."""
        for name in set(self.data.variables) - {"resid"}:
            self.values(name)
        axes = self.data["resid"].dims[1:-1]
        sizes = [self.data.sizes[axis] for axis in axes]
        for index in np.ndindex(*sizes):
            Cache(self.data.isel(dict(zip(axes, index, strict=True)))).values("resid")
        return math.prod(sizes)
