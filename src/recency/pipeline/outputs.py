"""Refuse a run that would delete a file of the user's, or could not store what it builds."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.graph import Stage
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import write_json
from recency.plumbing.manifests import MANIFEST, ORIGIN_FILE

_LIST = "files.json"
_OF_A_CACHE = r"(\w+/)?zarr\.json|\w+/c[./][\d./]+"
_UNLISTED = r"[^/]+\.(csv|json|png|pdf)"  # in results and figures from before they had a list
_LITTER = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|\.~lock\..*|~\$.*|\.ipynb_checkpoints/.*)")


def list_files(folder: Path) -> None:
    """Note in a finished output folder which files its stage wrote."""
    write_json(folder / _LIST, {"files": _names(folder)})


def require_only_ours(stages: Iterable[Stage]) -> None:
    """Raise a `RecencyError` if an output folder holds a file that its stage did not write."""
    for folder in (out for stage in stages for out in stage.outs if out.is_dir()):
        if foreign := [name for name in _foreign(folder) if not _LITTER.fullmatch(name)]:
            more = f", and {len(foreign) - 1} more files," * (len(foreign) > 1)
            raise RecencyError(
                f"DVC would delete {folder / foreign[0]}{more} when it next builds or restores "
                f"{folder}, which is a stage's output. Move what is yours out of it, and run again."
            )


def _names(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _foreign(folder: Path) -> list[str]:
    for marker in (_LIST, MANIFEST):
        if (folder / marker).is_file():
            try:
                ours = {marker, ORIGIN_FILE, *json.loads((folder / marker).read_bytes())["files"]}
            except ValueError:  # It is damaged, and whatever reads it will say so.
                return []
            return [name for name in _names(folder) if name not in ours]
    if folder.suffix == ".zarr":
        return [name for name in _names(folder) if not re.fullmatch(_OF_A_CACHE, name)]
    was_built = any((folder / name).exists() for name in ("metrics.json", "stamp.json"))
    return [name for name in _names(folder) if not (was_built and re.fullmatch(_UNLISTED, name))]


def require_no_links() -> None:
    """Raise a `RecencyError` if a folder of outputs is a link, below which DVC stores nothing."""
    for folder in (layout.PEOPLE.parent, layout.MODELS, *layout.OUTPUTS):
        if folder.is_symlink() and folder.is_dir():
            raise RecencyError(
                f"{folder} is a link, and DVC cannot keep outputs below one. Make it a folder "
                "again. To keep the large files on another disk, move the whole project there, or "
                "run `dvc cache dir --local /that/disk/cache` and `dvc config --local cache.type "
                "symlink`."
            )
