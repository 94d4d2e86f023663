"""Hold an input that `dvc add` tracks to the content that its .dvc file names.

The recipe keeps DVC's own hash of each input beside its pin. So a clone that lacks the input can
tell whether the pin is of the content that the .dvc file names.
"""

from collections.abc import Mapping
from pathlib import Path

from recency.pipeline.dvc.lock import read_yaml
from recency.pipeline.recipe.inputs import in_project
from recency.plumbing.errors import RecencyError


def _named(root: Path, path: Path) -> dict[Path, str]:
    """Return the hash that each .dvc file at, above or inside an input names, by tracked path."""
    files = [root / f"{place}.dvc" for place in (path, *path.parents[:-1])]
    files += (root / path).rglob("?*.dvc")
    return {
        file.relative_to(root).with_suffix(""): out["md5"]
        for file in filter(Path.is_file, files)
        for out in read_yaml(file).get("outs", [])
        if "md5" in out
    }


def require_pulled(text: str, recorded: Mapping[str, str]) -> None:
    """Refuse a tracked input that is not here, unless the last recipe's pin can stand in for it.

    Args:
        text: The input's path, as params.yaml has it.
        recorded: The last recipe's `contents`.
    """
    if not (found := in_project(text)):
        return
    root, path = found
    for place, md5 in _named(root, path).items():
        is_part = path in place.parents  # The rest of the folder would be hashed without it.
        absent = not (root / (place if is_part else path)).exists()
        if absent and (is_part or recorded.get(place.as_posix()) != md5):
            raise RecencyError(
                f"{place} is not here, and the last run did not record the content that "
                f"{place}.dvc names. Fetch it with `dvc pull {place}.dvc`, and run again."
            )


def contents(text: str, recorded: Mapping[str, str], unchanged: bool) -> dict[str, str]:
    """Return DVC's hash of an input by its tracked path, and refuse an earlier version of it.

    Content that DVC has never seen is the user's own edit, and counts as it is.

    Args:
        text: The input's path, as params.yaml has it.
        recorded: The last recipe's `contents`.
        unchanged: Whether the input's pin is the last recipe's, so that `recorded` still holds.
    """
    if not (found := in_project(text)):
        return {}
    root, path = found
    named, hashes = _named(root, path), {}
    for place in named or [path]:
        last, meant = recorded.get(key := place.as_posix()), named.get(place)
        if last and unchanged and meant in (None, last):
            hashes[key] = last
        elif (root / place).exists():
            hashes[key] = _dvc_hash(root, place)
            if meant not in (None, hashes[key]) and _was_added(hashes[key]):
                raise RecencyError(
                    f"{place} is another version than the one that {place}.dvc names. Get that one "
                    f"with `dvc pull {place}.dvc`, or keep this one with `dvc add {place}`."
                )
    return hashes


def _dvc_hash(root: Path, place: Path) -> str:
    from dvc.fs import MemoryFileSystem, localfs
    from dvc.ignore import DvcIgnoreFilter
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.db import HashFileDB

    nowhere, ignore = HashFileDB(MemoryFileSystem(), "/"), DvcIgnoreFilter(localfs, str(root))
    return build(nowhere, str(root / place), localfs, "md5", ignore=ignore, dry_run=True)[2].oid


def _was_added(md5: str) -> bool:
    from dvc.repo import Repo

    with Repo(uninitialized=True) as repo:
        return repo.cache.local.exists(md5)
