"""Adopt what earlier releases built, by rewriting their lock entries in today's form.

Those of release 0.3 have that form already, and include the ones that it adopted in its turn.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from recency.pipeline import layout, workspace
from recency.pipeline.dvc.definitions import COMMAND
from recency.pipeline.dvc.lock import hashes, lock_params, read_lock, read_yaml
from recency.pipeline.graph import Graph, Stage
from recency.pipeline.recipe.resolve import as_declared, built_in, read_params
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import replacing
from recency.plumbing.manifests import MANIFEST
from recency.settings.schema import Recipe

if TYPE_CHECKING:
    from dvc.repo import Repo

_COMMAND = "PYTHONPATH=src recency stage "  # how every stage of both releases began
_CHECKED = ("people", "corpus", "train@")  # in what later releases built
# For each costly kind of stage, release 0.1's fingerprints of its own source, with LF and with CRLF
# line ends. Both releases computed version 1 of each method.
_FINGERPRINTS = {
    "base": ("ca7757432dafb", "c1897217aff34"),
    "people": ("cd48fcb29858c", "c1d6667e9872a"),
    "corpus": ("c3118a1f756d9", "cc792b3c3b5c7"),
    "train": ("cb34836acac1f", "ca366b22778d0"),
    "capture": ("ca12c08e4099e", "c6d6d0687288f"),
    "resnet": ("c96256b980a96", "ca7a79d940128"),
}


@dataclass(frozen=True)
class Built:
    """The output of an earlier release, as the lock names it. The files on disk may be others.

    Attributes:
        stage: The stage that would write it today.
        md5: DVC's hash of it.
        record: A checkpoint's manifest or a cache's attributes; empty if it was never pulled.
        by_first_release: Whether release 0.1 made it, even if 0.2 has adopted it since.
    """

    stage: Stage
    md5: str
    record: Mapping[str, Any]
    by_first_release: bool


def unadopted() -> bool:
    """Say whether the lock has entries of an earlier release. Parsing it would slow every run."""
    return layout.LOCK.exists() and f"cmd: {_COMMAND}".encode() in layout.LOCK.read_bytes()


def is_released_pipeline() -> bool:
    """Say whether pipeline/dvc.yaml is that of release 0.1, which was not generated."""
    return "vars" in read_yaml(layout.PIPELINE)


def adopt(
    faults: Callable[[Recipe, Mapping[str, Built], Mapping[str, Built]], Mapping[str, str]],
) -> tuple[dict[str, Stage], dict[str, str]]:
    """Rewrite the lock and the pipeline, keeping the corpus, checkpoints and caches that are right.

    Args:
        faults: Takes the recipe, the outputs of releases 0.1 and 0.2 that fit it, and the people,
            corpus and checkpoints in today's form, by stage. Returns why each wrong one is wrong.

    Returns:
        The stages that were kept, and why each other costly one was not, both by name.
    """
    if not layout.PIPELINE.exists() or is_released_pipeline():
        present = []
    else:
        present = _stages_of(read_yaml(layout.PIPELINE))
    lock = read_lock()
    entries = lock["stages"] = {
        name: entry for name, entry in lock.get("stages", {}).items() if "@unbuilt" not in name
    }
    if not all(entry.get("outs") for entry in entries.values()):
        raise RecencyError(
            f"{layout.LOCK} is cut off, so what it recorded cannot be kept. Restore it with "
            f"`git checkout {layout.LOCK}`, or delete it to build everything again."
        )
    trained = {n: e for n, e in entries.items() if n.startswith(_CHECKED) and not _kind(e)}
    old = {name: entries.pop(name) for name in list(entries) if _kind(entries[name])}
    costly = {name: entry for name, entry in old.items() if _kind(entry) in _FINGERPRINTS}
    studies = workspace.studies_among([*present, *old])  # some of them declare rows
    params = read_params(layout.PARAMS)
    graph = workspace.make_graph(params, _pins(costly, params), optional=studies)
    stages = workspace.stages_named(graph, [*costly, *trained])
    reasons = {name: _objection(entry, stages.get(name), graph) for name, entry in costly.items()}
    with _repository() as repo:
        built = {n: _built(stages[n], costly[n], repo) for n, why in reasons.items() if not why}
        known = trained.keys() & stages.keys()
        moved = {n for n in known if trained[n].get("params") != lock_params(stages[n])}
        later = {n: _built(stages[n], trained[n], repo) for n in known - (moved & {"people"})}
        wrong = faults(graph.recipe, built, later)
        _forget([(built | later)[name].md5 for name in wrong], repo)
    usual = as_declared(graph.recipe, {}).checkpoints
    for control, row in built_in()["controls"].items():
        if f"train@{control}" in moved and graph.recipe.checkpoints[control] != usual[control]:
            reasons[f"train@{control}"] = f"as a control, it must follow your change to {row}"
    reasons |= wrong
    for name in wrong.keys() & trained.keys():
        del entries[name]
    adopted = {name: stages[name] for name, reason in reasons.items() if not reason}
    for name, stage in adopted.items():
        recorded = lock_params(stage)
        # It has the released identity, even if the user's code has been edited since.
        recorded[layout.CODE.name][f"stages.{name}"] = _released_identity(stage)
        entries[name] = costly[name] | {
            "cmd": f"{COMMAND} {stage.command}",
            "params": recorded,
        }
    if layout.LOCK.exists():
        with replacing(layout.LOCK) as draft:
            YAML().dump(lock, draft)
    needed = workspace.needed_for(graph, graph.recipe.studies)
    workspace.write_project(graph, needed, [*present, *adopted])
    _remember(adopted)
    kept = adopted | {name: stages[name] for name in later if name not in reasons}
    return kept, {name: reason for name, reason in reasons.items() if reason}


def _stages_of(pipeline: Mapping[str, Any]) -> list[str]:
    """Name the stages of a generated pipeline, without release 0.3's placeholders for views."""
    names = []
    for group, definition in pipeline.get("stages", {}).items():
        if "foreach" not in definition:
            names.append(group)
        elif "@" not in group:
            names += (f"{group}@{key}" for key in definition["foreach"])
    return names


def _forget(outputs: list[str], repo: "Repo") -> None:
    """Take the runs with these outputs out of DVC's run cache, which would restore them."""
    for path in Path(repo.stage_cache.cache_dir).glob("*/*/*") if outputs else ():
        if any(md5 in path.read_text(encoding="utf-8") for md5 in outputs):
            path.unlink()
            if not any(path.parent.iterdir()):  # DVC fails on a stage's empty folder of runs.
                path.parent.rmdir()


def _kind(entry: Mapping[str, Any]) -> str:
    """Return the kind of stage that an earlier release's lock entry is of, or "" for today's."""
    return entry["cmd"].removeprefix(_COMMAND).split()[0] if _COMMAND in entry["cmd"] else ""


def _fingerprint(entry: Mapping[str, Any]) -> str | None:
    """Return the fingerprint of the code in an entry of release 0.1, or None in one of 0.2."""
    return entry["params"][layout.CODE.name].get(_kind(entry))


def _released_identity(stage: Stage) -> str:
    return "v1-" + stage.identity.rpartition("-")[2]


def _pins(entries: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the last recipe.json, which may be git's, with the pins of release 0.1's lock."""
    earlier = workspace.recorded(layout.RECIPE)
    for name, key in (("base", "base"), ("people", "data"), ("resnet", "vision")):
        if name in entries and _fingerprint(entries[name]):
            earlier[key] = entries[name]["params"][layout.RECIPE.name][key]
            earlier.pop("pins", None)
    if "pins" not in earlier and (base := earlier.get("base")) and not base.get("local"):
        revision = params.get("revision")  # release 0.1 kept just the one commit
        earlier["pins"] = {base["source"] + (f"@{revision}" if revision else ""): base["revision"]}
    return earlier


def _objection(entry: Mapping[str, Any], stage: Stage | None, graph: Graph) -> str:
    """Return why a lock entry is not of today's `stage`, or "" if it is."""
    if stage is None:
        return "params.yaml no longer has its row"
    if fingerprint := _fingerprint(entry):
        if fingerprint not in _FINGERPRINTS[stage.kind]:
            return "edited code made it"
        for key, then in entry["params"][layout.RECIPE.name].items():
            now: Any = graph.recipe
            for part in key.split("."):
                now = dict(now)[part]
            if graph.methods.settings(now) != then:
                return f"it was made with another {key}"
        if stage.kind == "train" and stage.settings[0].get("prompt", "mean") != "mean":
            return "it tracked the default prompt rather than capture.prompt"
    elif (identity := entry["params"][layout.CODE.name][f"stages.{stage.name}"]).count("-") > 1:
        return "edited code made it"
    elif identity != _released_identity(stage):
        return "it was made with other settings"
    version = stage.method.partition("-")[0]
    if version.startswith("v1."):
        return "release 0.2 rounded its gradients wrongly under train.precision: bf16"
    return "" if version == "v1" else "its method has a new version"


def _repository() -> "Repo":
    from dvc.repo import Repo

    return Repo(uninitialized=True)


def _built(stage: Stage, entry: Mapping[str, Any], repo: "Repo") -> Built:
    md5 = hashes(entry, "outs")[stage.outs[0].as_posix()]
    record: dict[str, Any] = {}

    def cached(oid: str) -> Any:
        return json.loads(Path(repo.cache.local.oid_to_path(oid)).read_bytes())

    if stage.kind in ("train", "capture"):
        with suppress(FileNotFoundError):
            files = {file["relpath"]: file["md5"] for file in cached(md5)}
            record = cached(files.get(MANIFEST) or files["zarr.json"])
    record = record.get("attributes", record)
    # Release 0.2 added both of these.
    later = not record or "checksums" in record or "precision" in record.get("train", {})
    return Built(stage, md5, record, bool(_fingerprint(entry)) or not later)


def _remember(names: Mapping[str, Stage]) -> None:
    """Put adopted stages in DVC's run cache, so that trying other settings does not lose them."""
    if not names:
        return
    from dvc.exceptions import DvcException

    try:
        with _repository() as repo, repo.lock:
            for stage in repo.index.stages:
                if getattr(stage, "name", None) in names:
                    with suppress(FileNotFoundError):  # an input that was never pulled
                        repo.stage_cache.save(stage)
    except DvcException as error:
        raise RecencyError(f"DVC cannot read the upgraded project: {error}") from None
