"""Line up a user's values with the entities that they are about."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from recency.plumbing.errors import RecencyError


def names_of(data: xr.DataArray | xr.Dataset) -> np.ndarray | None:
    """Return the names along the dimension `entity`: its `alias`, or else its own text labels."""
    for key in ("alias", "entity"):
        if key in data.coords and data[key].ndim == 1 and data[key].dtype.kind in "OTU":
            return data[key].to_numpy().astype(object).astype(str)
    return None


def as_array(values: Any) -> np.ndarray:
    """Return an array, a list or a tensor on any device as an array."""
    if hasattr(values, "detach"):  # NumPy has no bf16.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
    return np.asarray(values)


def in_order_of(names: Sequence[str] | np.ndarray | None, values: Any) -> np.ndarray:
    """Return `values` as an array, in the order of `names` if they are indexed by name.

    A Series, a dict and a `DataArray` can be. Anything else counts by position, and so does an
    index of row numbers, or any index where the entities have no names.
    """
    if isinstance(values, xr.DataArray) and values.ndim == 1:
        values = pd.Series(values.to_numpy(), names_of(values))
    if isinstance(values, Mapping):
        values = pd.Series(values)
    if names is None or not isinstance(values, pd.Series):
        return as_array(values)
    index, wanted = pd.Index([str(key).strip() for key in values.index]), pd.Index(names)
    known = wanted.isin(index)
    numbered = isinstance(values.index, pd.RangeIndex) or (
        pd.api.types.is_numeric_dtype(values.index) and not known.all()
    )
    if numbered or index.equals(wanted):
        return values.to_numpy()
    advice = "To take them by position instead, pass .to_numpy()."
    if not known.all():
        missing = wanted[~known][0]
        raise RecencyError(f"These values are indexed by name, and lack {missing!r}. {advice}")
    pairs = pd.DataFrame({"name": index, "value": values.to_numpy()})[index.isin(wanted)]
    by_name = pairs.drop_duplicates().set_index("name")["value"]
    if by_name.index.has_duplicates:
        twice = by_name.index[by_name.index.duplicated()][0]
        raise RecencyError(f"These values are indexed by name, and {twice!r} has two. {advice}")
    return by_name[wanted].to_numpy()
