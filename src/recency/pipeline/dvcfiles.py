"""Write pipeline/dvc.yaml, and read it and its lock back."""

import hashlib
import io
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from recency.pipeline.graph import Stage
from recency.pipeline.ownership import child_environment
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import replacing

COMMAND = 'PYTHONPATH="src:$PYTHONPATH" recency stage'
NOTHING_PENDING = "Stages to add:\n"  # pipeline/pending.txt at rest; DVC warns of an empty file
_HEADER = """\
# Written by the recipe stage from the studies' declarations; edits are lost. It holds what the
# listed studies need, what else is built and current, and a placeholder for each other view.
# code.json has each stage's identity.
"""
_CURVES = {"template": "pipeline/curves.json", "x": "epoch", "y": "value"}
# DVC looks a target up before the recipe stage can add it, and a stage that nobody ran breaks
# `dvc pull`. So a view that is not built has a placeholder with no output. Naming it runs the
# recipe stage, which adds the real stage, and then the extend stage, which builds that.
_UNBUILT = "unbuilt"
_PLACEHOLDER = {"wdir": "..", "cmd": "true", "deps": [layout.PENDING.as_posix()]}


def render(
    stages: Iterable[Stage], plots: Mapping[str, Sequence[str]], unbuilt: Iterable[str] = ()
) -> str:
    """Return the text of pipeline/dvc.yaml.

    Args:
        stages: The stages to define, in the order in which they are written.
        plots: By study, the tables that `dvc plots` draws.
        unbuilt: The names of the stages that get a placeholder.
    """
    definitions: dict[str, Any] = {}
    for stage in stages:
        group, _, key = stage.name.partition("@")
        outs = [path.as_posix() for path in stage.outs]
        parts = {"run": stage.command, "deps": stage.deps, "outs": outs}
        if key:  # DVC allows an @ only in the stages of a foreach
            item = {
                k: [f"${{item.{k}[{n}]}}" for n in range(len(parts[k]))] for k in ("deps", "outs")
            }
            template = _definition(f"{group}@${{key}}", {"run": "${item.run}", **item})
            definitions.setdefault(group, {"foreach": {}, "do": template})["foreach"][key] = parts
        else:
            definitions[group] = _definition(group, parts)
    definitions |= {name: {"foreach": [_UNBUILT], "do": _PLACEHOLDER} for name in unbuilt}
    drawn = [
        {f"../{layout.RESULTS}/{study}/{table}.csv": {"template": f"pipeline/{table}.json"}}
        for study, tables in plots.items()
        for table in tables
    ]
    yaml, text = YAML(typ="safe"), io.StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 1000, False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump({"stages": definitions, **({"plots": drawn} if drawn else {})}, text)
    return _HEADER + text.getvalue()


def _definition(name: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    params = [{layout.CODE.name: [f"stages.{name}"]}]
    outs = {"outs": parts["outs"]}
    if name.startswith("train@"):
        outs = {"outs": parts["outs"][:1], "plots": [{parts["outs"][1]: _CURVES}]}
    elif name.startswith("publish@"):
        outs = {"outs": parts["outs"][1:], "metrics": [{parts["outs"][0]: {"cache": False}}]}
    deps = {"deps": parts["deps"]} if parts["deps"] else {}
    return {"wdir": "..", "cmd": f"{COMMAND} {parts['run']}", **deps, "params": params, **outs}


def lock_placeholders(unbuilt: Iterable[str]) -> None:
    """Record the placeholders of the stages `unbuilt` as run, so that `dvc status` omits them."""
    text = layout.LOCK.read_text(encoding="utf-8") if layout.LOCK.exists() else ""
    if missing := [key for name in unbuilt if f" {(key := f'{name}@{_UNBUILT}')}:" not in text]:
        lock: dict[str, Any] = {"schema": "2.0", "stages": {}} | read_lock()
        digest = hashlib.md5(NOTHING_PENDING.encode(), usedforsecurity=False).hexdigest()
        pending = {"path": layout.PENDING.as_posix(), "hash": "md5", "md5": digest}
        for key in missing:
            deps = [{**pending, "size": len(NOTHING_PENDING)}]
            lock["stages"][key] = {"cmd": _PLACEHOLDER["cmd"], "deps": deps}
        with replacing(layout.LOCK) as draft:
            YAML().dump(lock, draft)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the content of one of DVC's YAML files, or an empty dict if it does not exist."""
    try:
        return (YAML(typ="safe").load(path) if path.exists() else None) or {}
    except YAMLError:
        raise RecencyError(f"{path} is not valid YAML. Delete it and run `dvc repro`.") from None


def defined() -> dict[str, list[str]]:
    """Return the deps of each stage that pipeline/dvc.yaml now holds, without the placeholders."""
    deps: dict[str, list[str]] = {}
    for group, definition in read_yaml(layout.PIPELINE).get("stages", {}).items():
        if "foreach" not in definition:
            deps[group] = definition.get("deps", [])
        elif "@" not in group:
            deps |= {f"{group}@{key}": item["deps"] for key, item in definition["foreach"].items()}
    return deps


def lock_params(stage: Stage) -> dict[str, Any]:
    """Return what DVC records under `params` once `stage` has run."""
    return {layout.CODE.name: {f"stages.{stage.name}": stage.identity}}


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
        raise RecencyError(f"{layout.LOCK} is cut off. Delete it and run `dvc repro`.") from None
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

    def hashes(self, name: str, role: str) -> dict[str, str]:
        """Return the MD5 of each of the "deps" or "outs" of the stage `name`, by path."""
        return {f["path"]: f.get("md5") for f in self.entries.get(name, {}).get(role, [])}


def target(name: str) -> str:
    """Return the argument by which DVC's commands address the pipeline's stage `name`."""
    return f"{layout.PIPELINE.as_posix()}:{name}"


def altered(stages: Iterable[Stage]) -> list[str]:
    """Return the names of those `stages` whose outputs on disk are not the ones in the lock."""
    if not (names := [stage.name for stage in stages]):
        return []
    from dvc.repo import Repo

    with Repo() as repo, repo.lock:
        loaded = {stage.addressing: stage for stage in repo.index.stages}
        return [name for name in names if loaded[target(name)].changed_outs()]


def dvc(
    *arguments: str,
    failure: str = "What finished before it is kept.",
    module: str = "dvc",
    **variables: str,
) -> None:
    """Run a DVC command in this project, and raise a `RecencyError` if it fails.

    Args:
        *arguments: What follows `dvc` on the command line.
        failure: The sentence that ends the error's message.
        module: What Python runs as DVC's command line.
        **variables: Further environment variables for the command.
    """
    command = [sys.executable, "-m", module, *arguments]
    if subprocess.run(command, env=child_environment(**variables)).returncode:
        raise RecencyError(f"`dvc {arguments[0]}` failed; its message is above. {failure}")
