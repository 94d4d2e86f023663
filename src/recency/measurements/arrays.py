"""A measurement on disk: named arrays in one .npz file, with no pickle."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import RESTORE, replacing

Arrays = dict[str, np.ndarray]


def save_arrays(arrays: Arrays, path: Path) -> None:
    """Write `arrays`, whole or not at all. Floats must be finite."""
    for name, values in arrays.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise RecencyError(f"The measurement {name} is not finite. Check or retrain the model.")
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> Arrays:
    """Read what `save_arrays` wrote."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise RecencyError(f"Cannot read {path}: {first_line(error)}. {RESTORE}") from None
