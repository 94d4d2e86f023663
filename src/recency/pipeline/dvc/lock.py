"""Read pipeline/dvc.lock, which is DVC's record of what has been built."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from recency.pipeline import layout
from recency.pipeline.graph import Stage
from recency.plumbing.errors import RecencyError

_REMAKE = "Delete it and run `dvc repro`, which finds what was built in DVC's cache."


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the content of one of DVC's YAML files, or an empty dict if it does not exist."""
    try:
        return (YAML(typ="safe").load(path) if path.exists() else None) or {}
    except YAMLError:
        advice = _REMAKE if path in (layout.LOCK, layout.PIPELINE) else "Mend it."
        raise RecencyError(f"{path} is not valid YAML. {advice}") from None


def lock_params(stage: Stage) -> dict[str, Any]:
    """Return what DVC records under `params` once `stage` has run."""
    return {layout.CODE.name: {f"stages.{stage.name}": stage.identity}}


def hashes(entry: Mapping[str, Any], role: str) -> dict[str, str]:
    """Return the MD5 of each of the "deps" or "outs" of an entry of a lock, by path."""
    return {file["path"]: unversioned(file).get("md5", "") for file in entry.get(role, [])}


def unversioned(file: Mapping[str, Any]) -> dict[str, Any]:
    """Return one of a lock's deps or outs as it stood before a push to a `version_aware` remote.

    Such a push adds each file's version, and lists a folder's files in place of the folder's hash.
    """
    plain = {key: value for key, value in file.items() if key not in ("cloud", "files")}
    if "files" in file:
        digest = hashlib.md5(folder_listing(file["files"]), usedforsecurity=False).hexdigest()
        plain |= {"md5": f"{digest}.dir", "nfiles": len(file["files"])}
        if all("size" in part for part in file["files"]):  # a dep's files have none
            plain["size"] = sum(part["size"] for part in file["files"])
    return plain


def folder_listing(files: Iterable[Mapping[str, Any]]) -> bytes:
    """Return the content of the object in DVC's cache that stands for a folder of `files`."""
    ordered = sorted(files, key=lambda file: file["relpath"])
    return json.dumps([{key: file[key] for key in ("md5", "relpath")} for file in ordered]).encode()


class _Entry(BaseModel):
    deps: list[dict] = []
    outs: list[dict] = []
    params: dict[str, dict] = {}


class _LockShape(BaseModel):
    """A lock that was cut off may still be valid YAML, but of another shape than this."""

    stages: dict[str, _Entry] = {}


def read_lock() -> dict[str, Any]:
    """Return the content of pipeline/dvc.lock, or an empty dict if it does not exist."""
    content = read_yaml(layout.LOCK)
    try:
        _LockShape.model_validate(content)
    except ValidationError:
        raise RecencyError(f"{layout.LOCK} is cut off. {_REMAKE}") from None
    return content


class Lock:
    """The record in pipeline/dvc.lock of what has been built. The files on disk may differ."""

    def __init__(self) -> None:
        self.entries: dict[str, Any] = read_lock().get("stages", {})

    def identity(self, name: str) -> str | None:
        """Return the identity that the stage `name` last ran with, or None if it never ran."""
        params = self.entries.get(name, {}).get("params", {})
        return params.get(layout.CODE.name, {}).get(f"stages.{name}")

    def ran_on_its_inputs(self, stage: Stage) -> bool:
        """Tell whether `stage` last ran on what the stages before it last wrote."""
        written: dict[str, str] = {}
        for earlier in stage.after:
            written |= self.hashes(earlier.name, "outs")
        read = self.hashes(stage.name, "deps")
        return all(path in read and read[path] == written.get(path) for path in stage.deps)

    def is_current(self, stage: Stage) -> bool:
        """Tell whether neither `stage` nor any stage before it needs to run again."""
        return all(
            self.identity(name) == part.identity and self.ran_on_its_inputs(part)
            for name, part in stage.upstream().items()
        )

    def has_other_inputs(self, name: str, deps: Iterable[str]) -> bool:
        """Tell whether the stage `name` is recorded with another list of inputs than `deps`."""
        return name in self.entries and set(self.hashes(name, "deps")) != set(deps)

    def hashes(self, name: str, role: str) -> dict[str, str]:
        """Return the MD5 of each of the "deps" or "outs" of the stage `name`, by path."""
        return hashes(self.entries.get(name, {}), role)
