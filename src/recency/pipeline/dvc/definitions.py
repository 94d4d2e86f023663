"""Write pipeline/dvc.yaml, which defines the stages, and read it back."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML

from recency.pipeline import layout
from recency.pipeline.dvc.lock import read_yaml
from recency.pipeline.graph import Stage

COMMAND = 'PYTHONPATH="src:$PYTHONPATH" recency stage'
# Its first line changes whenever a project needs `recency init --upgrade`.
_HEADER = f"""\
# Format {layout.FORMAT} of recency's pipeline.
# The recipe stage writes this from the studies' declarations, so edits are lost. It holds what the
# listed studies need, and what else is built and current. code.json has each stage's identity.
"""
_CURVES = {"template": "pipeline/curves.json", "x": "epoch", "y": "value"}


def render(stages: Iterable[Stage], plots: Mapping[str, Sequence[str]]) -> str:
    """Return the text of pipeline/dvc.yaml.

    Args:
        stages: The stages to define, in the order in which they are written.
        plots: By study, the tables that `dvc plots` draws.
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
    outs: dict[str, Any] = {"outs": parts["outs"]}
    if name.startswith("train@"):
        outs = {"outs": parts["outs"][:1], "plots": [{parts["outs"][1]: _CURVES}]}
    elif name.startswith("publish@"):
        whole, figures, short = parts["outs"]  # DVC's tables show only the short one.
        outs = {
            "outs": [{whole: {"cache": False}}, figures],
            "metrics": [{short: {"cache": False}}],
        }
    deps = {"deps": parts["deps"]} if parts["deps"] else {}
    return {"wdir": "..", "cmd": f"{COMMAND} {parts['run']}", **deps, "params": params, **outs}


def is_todays() -> bool:
    """Say whether pipeline/dvc.yaml, if it exists, is in this release's format."""
    first_line = _HEADER.partition("\n")[0]
    return not layout.PIPELINE.exists() or layout.PIPELINE.read_text("utf-8").startswith(first_line)


def defined() -> dict[str, list[str]]:
    """Return the deps of each stage that pipeline/dvc.yaml now holds."""
    deps: dict[str, list[str]] = {}
    for group, definition in read_yaml(layout.PIPELINE).get("stages", {}).items():
        if "foreach" not in definition:
            deps[group] = definition.get("deps", [])
        else:
            deps |= {f"{group}@{key}": item["deps"] for key, item in definition["foreach"].items()}
    return deps
