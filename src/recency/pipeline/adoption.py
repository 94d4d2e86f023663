"""Adopt what release 0.1 built, by giving its lock entries today's identities."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from recency.evidence.verdicts import look_up
from recency.pipeline import dvcfiles, workspace
from recency.pipeline.graph import Stage
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json, replacing
from recency.recipe.resolve import read_params

# Release 0.1's fingerprints of its own source, with LF and with CRLF line ends. It computed
# version 1 of each method.
_RELEASED = {
    "base": ("ca7757432dafb", "c1897217aff34"),
    "people": ("cd48fcb29858c", "c1d6667e9872a"),
    "corpus": ("c3118a1f756d9", "cc792b3c3b5c7"),
    "train": ("cb34836acac1f", "ca366b22778d0"),
    "capture": ("ca12c08e4099e", "c6d6d0687288f"),
    "resnet": ("c96256b980a96", "ca7a79d940128"),
}


def unadopted() -> dict[str, Any]:
    """The lock's entries for corpora, checkpoints and caches that are still in 0.1's form."""
    if not layout.LOCK.exists() or not re.search(rb" (base|resnet): c", layout.LOCK.read_bytes()):
        return {}  # parsing the lock would slow every run
    return {name: entry for name, entry in dvcfiles.Lock().entries.items() if _kind(entry)}


def _kind(entry: Mapping[str, Any]) -> str | None:
    return next((k for k in entry.get("params", {}).get("code.json", {}) if k in _RELEASED), None)


def adopt() -> tuple[list[str], dict[str, str]]:
    """Write the project's files. Returns the stages adopted, and why each other one was not."""
    lock = dvcfiles.read_yaml(layout.LOCK)
    old = {name: entry for name, entry in lock.get("stages", {}).items() if _kind(entry)}
    earlier = read_json(layout.RECIPE) if layout.RECIPE.exists() else {}
    for stage, key in (("base", "base"), ("people", "data"), ("resnet", "vision")):
        if stage in old:  # recipe.json may have come from git since, but the lock is the user's own
            earlier = {**earlier, key: old[stage]["params"]["recipe.json"][key]}
            earlier.pop("pins", None)
    present = [] if old or is_released_pipeline() else list(dvcfiles.defined())
    params = read_params(layout.PARAMS)
    graph = workspace.make_graph(params, earlier, optional=workspace.studies_among(present))
    stages, recipe = workspace.stages_named(graph, old), graph.recipe.model_dump()
    reasons = {name: _objection(entry, stages.get(name), recipe) for name, entry in old.items()}
    adopted = [name for name, reason in reasons.items() if not reason]
    for name in old:
        if name in adopted:
            # As version 1, even if the user's code has been edited since.
            params = dvcfiles.lock_params(stages[name], recipe)
            params["code.json"][f"stages.{name}"] = "v1-" + stages[name].identity.rpartition("-")[2]
            lock["stages"][name]["params"] = params
        else:
            del lock["stages"][name]
    if old:
        with replacing(layout.LOCK) as draft:
            YAML().dump(lock, draft)
    needed = workspace.needed_for(graph, graph.recipe.studies)
    workspace.write_project(graph, needed, [*present, *adopted])
    _remember(adopted)
    return adopted, {name: reason for name, reason in reasons.items() if reason}


def is_released_pipeline() -> bool:
    """Whether pipeline/dvc.yaml is 0.1's, which was not generated."""
    return "vars" in dvcfiles.read_yaml(layout.PIPELINE)


def _objection(entry: Mapping[str, Any], stage: Stage | None, recipe: Mapping[str, Any]) -> str:
    kind = _kind(entry) or ""
    if entry["params"]["code.json"][kind] not in _RELEASED[kind]:
        return "edited code made it"
    if stage is None:
        return "params.yaml no longer has its row"
    for key, value in entry["params"]["recipe.json"].items():
        if not _holds(look_up(recipe, key), value):
            return f"it was made with another {key}"
    if kind == "train" and stage.settings[0].get("prompt", "mean") != "mean":
        return "it tracked the default prompt rather than capture.prompt"
    return ""


def _holds(now: Any, then: Any) -> bool:
    """Settings that came later are left to the identity."""
    if isinstance(now, dict) and isinstance(then, dict):
        return all(_holds(now.get(key), value) for key, value in then.items())
    return now == then


def _remember(names: list[str]) -> None:
    """Put adopted stages in DVC's run cache, so that trying other settings does not lose them."""
    if not names:
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repo, repo.lock:
            for stage in repo.index.stages:
                if getattr(stage, "name", None) in names:
                    with suppress(FileNotFoundError):  # an input that was never pulled
                        repo.stage_cache.save(stage)
    except DvcException as error:
        raise RecencyError(f"DVC cannot read the upgraded project: {error}") from None
