"""Refuse work that will not fit on the disk."""

import shutil
from pathlib import Path

from recency.plumbing.errors import RecencyError


def nearest_folder(path: Path) -> Path:
    """Return `path` if it exists, or else the nearest folder above it that does."""
    return next(place for place in (path.resolve(), *path.resolve().parents) if place.exists())


def require_disk(folder: Path, size: float, purpose: str, smaller: str) -> None:
    """Raise a `RecencyError` unless `size` bytes are free on the disk that holds `folder`.

    Args:
        folder: Where the work will write. It need not exist yet.
        size: The bytes that the work needs.
        purpose: The work, as the subject of the message: "Training d1".
        smaller: What the user can do to need less: "set train.method=lora".
    """
    free = shutil.disk_usage(nearest_folder(folder)).free
    if size > free:
        raise RecencyError(
            f"{purpose} needs {size / 1e9:.2f} GB of disk and {free / 1e9:.2f} GB is free. Free "
            f"some, or {smaller}."
        )
