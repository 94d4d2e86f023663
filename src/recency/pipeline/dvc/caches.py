"""Open a project's caches wherever they are."""

import asyncio
import os
import subprocess
from pathlib import Path
from typing import Any

import xarray as xr
from zarr.storage import MemoryStore

from recency.activations.cache import Cache, open_store
from recency.pipeline import layout
from recency.plumbing.errors import RecencyError, first_line


class _DvcStore(MemoryStore):
    """A Zarr store that fetches each file as it is read, from DVC's cache or else its remote."""

    def __init__(self, files: Any, root: str) -> None:
        super().__init__(read_only=True)
        self._files, self._root = files, root

    def __str__(self) -> str:
        return self._root

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        try:
            data = await asyncio.to_thread(self._files.cat_file, f"{self._root}/{key}")
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(data)


def open_activations(
    name: str | os.PathLike[str],
    repo: str | os.PathLike[str] | None = None,
    rev: str | None = None,
    remote: str | None = None,
) -> xr.Dataset:
    """Open a cache as a lazy dataset. Selecting one layer and token reads just that column.

    Args:
        name: A checkpoint or view, such as "d1_d2", or the path of any cache.
        repo: A project's folder (by default the current one) or git URL.
        rev: A commit, branch, tag or experiment; by default the workspace.
        remote: A DVC remote other than the default.

    Returns:
        `resid(entity, layer, token, hidden)` in float32, with the labels of docs/formats.md.
    """
    path, location = Path(name).expanduser(), os.fspath(repo or ".")
    if len(path.parts) == 1 and not (Path(location) / path / "zarr.json").is_file():
        path = layout.cache_path(path.name.removesuffix(".zarr"))
    elif path.is_absolute():
        return Cache.open(path).data
    if rev is None and remote is None and (Path(location) / path).is_dir():
        return Cache.open(Path(location) / path).data
    from dvc.api import DVCFileSystem

    where = f"{path} in {location}" + (f" at {rev}" if rev else "")
    try:
        url = str(Path(location).resolve()) if Path(location).is_dir() else location
        if rev and Path(location).is_dir():  # its paths start at the root of the git repository
            prefix = subprocess.check_output(["git", "rev-parse", "--show-prefix"], cwd=url)
            path = os.fsdecode(prefix.strip()) / path
        files = DVCFileSystem(url, rev=rev, remote=remote, subrepos=True, skip_instance_cache=True)
        files.cat_file(f"/{path.as_posix()}/zarr.json")
    except Exception as error:  # git, DVC and every remote's client have errors of their own
        raise RecencyError(
            f"Cannot open {where}: {first_line(error)}. Check the name or path and the revision, "
            "and that the cache was built and pushed."
        ) from None
    return open_store(_DvcStore(files, f"/{path.as_posix()}"), where)
