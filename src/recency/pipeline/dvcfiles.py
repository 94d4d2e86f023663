"""Write pipeline/dvc.yaml, and read it and its lock back."""

import io
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from recency.pipeline.graph import Stage
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError

COMMAND = "PYTHONPATH=src recency stage"
_HEADER = """\
# Written by the recipe stage from the studies' declarations; edits are lost. It holds what the
# listed studies need, and what else is built and current. code.json has each stage's identity.
"""
# The first stages name recipe.json, so that DVC runs the recipe stage before them.
_AFTER_RECIPE = {"base": "base.source", "resnet": "seed"}
_CURVES = {"template": "pipeline/curves.json", "x": "epoch", "y": "value"}


def render(stages: Iterable[Stage], plots: Mapping[str, Sequence[str]]) -> str:
    """The text of pipeline/dvc.yaml. `plots` has the tables that `dvc plots` draws, by study."""
    definitions: dict[str, Any] = {}
    for stage in stages:
        group, _, key = stage.name.partition("@")
        own = {"run": stage.command, "deps": stage.deps, "outs": [o.as_posix() for o in stage.outs]}
        if key:  # DVC allows an @ only in the stages of a foreach
            item = {
                k: [f"${{item.{k}[{n}]}}" for n in range(len(own[k]))] for k in ("deps", "outs")
            }
            template = _definition(f"{group}@${{key}}", {"run": "${item.run}", **item})
            definitions.setdefault(group, {"foreach": {}, "do": template})["foreach"][key] = own
        else:
            definitions[group] = _definition(group, own)
    drawn = [
        {f"../{layout.RESULTS}/{study}/{table}.csv": {"template": f"pipeline/{table}.json"}}
        for study, tables in plots.items()
        for table in tables
    ]
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.sort_base_mapping_type_on_output = 1000, False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump({"stages": definitions, **({"plots": drawn} if drawn else {})}, text)
    return _HEADER + text.getvalue()


def _definition(name: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    params: list[Any] = [{layout.CODE.name: [f"stages.{name}"]}]
    if name in _AFTER_RECIPE:
        params.append({layout.RECIPE.name: [_AFTER_RECIPE[name]]})
    outs = {"outs": parts["outs"]}
    if name.startswith("train@"):
        outs = {"outs": parts["outs"][:1], "plots": [{parts["outs"][1]: _CURVES}]}
    elif name.startswith("publish@"):
        outs = {"outs": parts["outs"][1:], "metrics": [{parts["outs"][0]: {"cache": False}}]}
    deps = {"deps": parts["deps"]} if parts["deps"] else {}
    return {"wdir": "..", "cmd": f"{COMMAND} {parts['run']}", **deps, "params": params, **outs}


def read_yaml(path: Path) -> dict[str, Any]:
    """One of DVC's files; empty if there is none."""
    try:
        return (YAML(typ="safe").load(path) if path.exists() else None) or {}
    except YAMLError:
        raise RecencyError(f"{path} is not valid YAML. Delete it and run `dvc repro`.") from None


def defined() -> dict[str, list[str]]:
    """The deps of each stage that pipeline/dvc.yaml now holds."""
    found: dict[str, list[str]] = {}
    for group, definition in read_yaml(layout.PIPELINE).get("stages", {}).items():
        if "foreach" in definition:
            found |= {f"{group}@{k}": item["deps"] for k, item in definition["foreach"].items()}
        else:
            found[group] = definition.get("deps", [])
    return found


def lock_params(stage: Stage, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What DVC records under `params` once `stage` has run under the dumped `recipe`."""
    params = {layout.CODE.name: {f"stages.{stage.name}": stage.identity}}
    if key := _AFTER_RECIPE.get(stage.name):
        value: Any = recipe
        for part in key.split("."):
            value = value[part]
        params[layout.RECIPE.name] = {key: value}
    return params


class Lock:
    """What pipeline/dvc.lock says has been built."""

    def __init__(self) -> None:
        self.entries: dict[str, Any] = read_yaml(layout.LOCK).get("stages") or {}

    def identity(self, name: str) -> str | None:
        """The identity that the stage last ran with."""
        params = self.entries.get(name, {}).get("params", {})
        return params.get(layout.CODE.name, {}).get(f"stages.{name}")

    def ran_on_its_inputs(self, stage: Stage) -> bool:
        """Whether it last ran on what the stages before it last wrote."""
        written: dict[str, str] = {}
        for earlier in stage.after:
            written |= self._hashes(earlier.name, "outs")
        read = self._hashes(stage.name, "deps")
        return all(path in read and read[path] == written.get(path) for path in stage.deps)

    def is_current(self, stage: Stage) -> bool:
        """Whether neither it nor any stage before it needs to run again."""
        return all(
            self.identity(name) == part.identity and self.ran_on_its_inputs(part)
            for name, part in stage.upstream().items()
        )

    def _hashes(self, name: str, role: str) -> dict[str, str]:
        return {f["path"]: f.get("md5") for f in self.entries.get(name, {}).get(role, [])}


def target(name: str) -> str:
    """How DVC's commands address a stage of the pipeline."""
    return f"{layout.PIPELINE.as_posix()}:{name}"


def dvc(
    *arguments: str,
    environment: Mapping[str, str] | None = None,
    failure: str = "What finished before it is kept.",
) -> None:
    """Run a DVC command in this project. `failure` ends the message if it fails."""
    if subprocess.run([sys.executable, "-m", "dvc", *arguments], env=environment).returncode:
        raise RecencyError(f"`dvc {arguments[0]}` failed; its message is above. {failure}")
