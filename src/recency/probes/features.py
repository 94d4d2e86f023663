"""Turn a user's features, labels and groups into what a probe reads."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from recency.activations.cache import Cache
from recency.plumbing.errors import RecencyError
from recency.plumbing.names import as_array, in_order_of

Features = Any  # a cache, a dataset, a `DataArray`, a data frame, an array or a tensor
_AXES = ("entity", "layer", "token", "hidden")


def as_cache(data: Features, pool: str | None = None) -> Cache:
    """Wrap any features with one row for each entity. Lazy ones stay lazy."""
    if isinstance(data, Cache):
        data, pool = data.data, pool or data.pool
    if isinstance(data, xr.Dataset) and "resid" not in data:
        raise RecencyError("This dataset has no variable resid. Pass the variable to probe.")
    whole = data if isinstance(data, xr.Dataset) else xr.Dataset()
    features = _with_axes(whole.get("resid", data))
    if features.dtype.kind not in "biuf" or not features.size:
        raise RecencyError("The features should be numbers, and there should be some.")
    cache = Cache(xr.Dataset({"resid": features}, attrs=whole.attrs), pool=pool)
    cache.data.encoding = whole.encoding
    if not replace(cache, pool=None).tokens:
        raise RecencyError(
            "These tokens are the same for all entities. Keep one from the alias on."
        )
    return cache


def _with_axes(data: Features) -> xr.DataArray:
    if isinstance(data, pd.DataFrame):
        data = xr.DataArray(
            data.to_numpy(), {"entity": data.index.to_numpy()}, ["entity", "hidden"]
        )
    if not isinstance(data, xr.DataArray):
        data = xr.DataArray(as_array(data))
    if data.dims == tuple(f"dim_{axis}" for axis in range(data.ndim)):
        if not (axes := {2: ("entity", "hidden"), 4: _AXES}.get(data.ndim)):
            raise RecencyError(
                f"The features have the shape {data.shape}. Give them as (entity, hidden), as "
                "(entity, layer, token, hidden), or as a DataArray that names its axes so."
            )
        data = data.rename(dict(zip(data.dims, axes, strict=True)))
    others = [axis for axis in data.dims if axis not in _AXES]
    if "hidden" not in data.dims:  # It was reduced to one number, or stacked with another axis.
        data = data.drop_vars(k for k, v in data.coords.items() if {*others[-1:]} & {*v.dims})
        data = data.swap_dims({others.pop(): "hidden"}) if others else data.expand_dims("hidden")
    if others or "entity" not in data.dims:
        raise RecencyError(
            f"The features have the axes {data.dims}. A probe needs entity, and may have layer, "
            "token and hidden. Select one value of any other, as in sel(epoch=3)."
        )
    for axis in {"layer", "token"} & {*data.indexes}:
        if not data.indexes[axis].is_unique:
            raise RecencyError(f"A {axis} stands twice in these features. Give each its own label.")
    return data.transpose(*_AXES, missing_dims="ignore")


def beside(cache: Cache, other: Features) -> Cache:
    """Wrap `other`, which holds the entities of `cache`, in their order and pooled alike."""
    found = as_cache(other, cache.pool)
    if not found.has_rows_of(cache) and cache.names is not None and found.names is not None:
        names = pd.Index(found.names)
        if names.is_unique and (rows := names.get_indexer(pd.Index(cache.names))).min() >= 0:
            found = replace(found, data=found.data.isel(entity=rows))
    cache.require_same_entities(found)
    return found


def labels_and_groups(
    cache: Cache, labels: Any, groups: Any | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Check a user's labels and groups, and return them as (entity,) arrays.

    `labels` may be a coordinate's name. Without `groups`, the rows that must share a fold are the
    blocks of balanced aliases, or the rows with one alias.
    """
    if isinstance(labels, str) and labels not in cache.data.coords:
        raise RecencyError(f"There is no coordinate {labels!r}. Pass one label for each entity.")
    given = cache.values(labels) if isinstance(labels, str) else in_order_of(cache.names, labels)
    units = _units(cache) if groups is None else in_order_of(cache.names, groups)
    count = cache.data.sizes["entity"]
    if given.shape != (count,) or (units is not None and units.shape != (count,)):
        raise RecencyError(f"Labels and groups need one value for each of the {count:,} entities.")
    if pd.isna(given).any():
        raise RecencyError("Some labels are missing. Select the other entities first, with isel.")
    return given, units


def _units(cache: Cache) -> np.ndarray | None:
    if cache.blocks is None:
        return None if len(set(aliases := cache.aliases)) == len(aliases) else aliases
    return cache.blocks
