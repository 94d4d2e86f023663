"""A measurement on disk: named arrays in one .npz file, with no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recency.plumbing.errors import RecencyError, first_line
from recency.plumbing.files import RESTORE, replacing

Arrays = dict[str, np.ndarray]


def save_arrays(arrays: Arrays, path: Path, origin: Mapping[str, Any] | None = None) -> None:
    """Write `arrays`, whole or not at all, with `origin` as the archive's comment.

    Floats that are not finite are a `RecencyError`.
    """
    for name, values in arrays.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise RecencyError(f"The measurement {name} is not finite. Check or retrain the model.")
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays)
        if origin:
            with zipfile.ZipFile(draft, "a") as archive:
                archive.comment = json.dumps(origin).encode()


def load_arrays(path: Path) -> Arrays:
    """Return the arrays that `save_arrays` wrote, by name."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise RecencyError(f"Cannot read {path}: {first_line(error)}. {RESTORE}") from None
