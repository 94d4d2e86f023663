"""Record in each artefact what it was made from, and refuse one that the recipe would not make.

DVC's lock says what should be on disk, and an artefact's *origin* says what is: the identity of the
stage that wrote it, and those of all that it was made from. The people and the base model's pointer
carry no origin, and others name them by their SHA-256, so that the same people from another source
retrain nothing. What an earlier release wrote has no origin either, and the lock vouches for it.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recency.pipeline import layout, workspace
from recency.pipeline.cores import SHARING
from recency.pipeline.dvc.commands import target
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Graph, Stage
from recency.pipeline.methods import COSTLY, VOUCH, Methods
from recency.pipeline.recipe import pins
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.plumbing.hashing import hash_file
from recency.plumbing.manifests import MANIFEST, ORIGIN, ORIGIN_FILE, changed_libraries
from recency.settings.schema import BASE, RESNET, Base, Recipe

_BY_CONTENT = (BASE, "people")


@dataclass(frozen=True)
class Making:
    """One run of a stage.

    Attributes:
        graph: The stages of the recipe, as it stood when this one began.
        origin: What the output should record: its `identity`, and under `inputs` the identity or
            SHA-256 of everything before it, by path.
    """

    graph: Graph
    origin: dict[str, Any]


@contextmanager
def making(
    find: Callable[..., Stage], *arguments: str, study: str | None = None
) -> Iterator[Making]:
    """Enclose a stage's work, and fail it unless DVC will record it under its true identity.

    Args:
        find: A function of a `Graph` and `arguments` that returns the stage.
        *arguments: What the stage was given, such as the name of a checkpoint.
        study: The study whose code the stage runs, if it runs any.
    """
    graph, listed = workspace.stored_graph(*filter(None, [study])), _listed()
    stage = find(graph, *arguments)
    earlier = stage.upstream()
    moved = any(listed.get(name, part.identity) != part.identity for name, part in earlier.items())
    if moved or not _pins_hold(stage, graph.recipe):
        raise _changed(stage)
    inputs = _check(stage, stage.after, graph.recipe)
    yield Making(graph, {"identity": stage.identity, "inputs": inputs})
    # DVC reads code.json only now, and `git checkout` may have replaced it.
    if _listed().get(stage.name) != listed.get(stage.name):
        raise _changed(stage)
    # A long stage read its code and files at its start, and a later edit must not cost its work.
    if stage.kind not in (*SHARING, RESNET):
        now = find(Graph(graph.recipe, graph.outlines, Methods()), *arguments)
        if now.identity != stage.identity or not _pins_hold(stage, graph.recipe):
            raise _changed(stage)


def check_results(graph: Graph, studies: Iterable[str]) -> list[str]:
    """Raise a `RecencyError` unless all that is on disk behind `studies` is what `graph` makes.

    Returns:
        A sentence for each change of torch or transformers since their checkpoints were made.
    """
    behind: dict[str, Stage] = {}
    for analysis in map(graph.analysis, studies):
        _check(analysis, analysis.upstream().values(), graph.recipe)
        behind |= analysis.upstream()
    return library_notes(behind.values())


def library_notes(stages: Iterable[Stage]) -> list[str]:
    """Say which checkpoints of `stages` were made with another torch or transformers."""
    paths: dict[str, list[str]] = {}
    for stage in (stage for stage in stages if stage.kind == "train"):
        with suppress(RecencyError):  # it is not built, or the stage that opens it will object
            record = read_json(stage.outs[0] / MANIFEST)
            if record.get(ORIGIN, {}).get("identity", stage.identity) == stage.identity:
                paths.setdefault(record["versions"], []).append(stage.outs[0].as_posix())
    return [
        f"Since {', '.join(some)} {'were' if some[1:] else 'was'} made, {change}. That reruns "
        "nothing, and a rerun may give slightly different numbers."
        for made_with, some in paths.items()
        if (change := changed_libraries(made_with))
    ]


def edit_notes(methods: Methods, stages: Iterable[Stage]) -> list[str]:
    """Name the edited files that make checkpoints or caches stale, and the way to keep them."""
    lock = Lock()
    built = {s.name: (s, ran.rpartition("-")[0]) for s in stages if (ran := lock.identity(s.name))}
    stale = [(s, ran) for s, ran in built.values() if s.kind in COSTLY and ran != s.method]
    files = sorted({file for stage, _ in stale for file in methods.edited_files(stage.kind)})
    if not files:
        return []
    notes = [f"Your edit of {', '.join(files)} makes {stale[0][0].outs[0]} and all after it stale."]
    # Vouching goes back to the identities of the code before any edit.
    if all(stage.method.startswith(f"{ran}-") for stage, ran in stale):
        notes.append(f"If it changes no number, keep them: stop any run, and run `{VOUCH}`.")
    return notes


def read_origin(path: Path) -> dict[str, Any] | None:
    """Return the origin of the artefact at `path`, or None if it has none or cannot be read."""
    with suppress(RecencyError, OSError, ValueError, zipfile.BadZipFile):  # its reader will object
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return json.loads(archive.comment)
        if path.suffix == ".zarr":
            return read_json(path / "zarr.json").get("attributes", {}).get(ORIGIN)
        if (path / ORIGIN_FILE).exists():
            return read_json(path / ORIGIN_FILE)
        return read_json(path / MANIFEST).get(ORIGIN)
    return None


def _check(stage: Stage, opened: Iterable[Stage], recipe: Recipe) -> dict[str, str]:
    """Check the outputs of the stages `opened`, and return what `stage` is made from, by path."""
    wanted: dict[str, str] = {}
    for part in stage.upstream().values():
        if part.kind not in _BY_CONTENT:
            wanted[part.outs[0].as_posix()] = part.identity
        elif part.outs[0].is_file():
            wanted[part.outs[0].as_posix()] = hash_file(part.outs[0])
    for part in opened:
        path = part.outs[0]
        if part.kind in _BY_CONTENT:
            if path.is_file() and not _is_recipes_own(part, recipe):
                raise _mismatch(part, "belongs to another recipe")
        elif origin := read_origin(path):
            if origin["identity"] != part.identity:
                raise _mismatch(part, "was made by another recipe or other code")
            for name, identity in origin["inputs"].items():
                if wanted.setdefault(name, identity) != identity:
                    raise _mismatch(part, f"was made from another {name}")
    wanted.pop(stage.outs[0].as_posix(), None)
    return dict(sorted(wanted.items()))


def _is_recipes_own(stage: Stage, recipe: Recipe) -> bool:
    """Judge the base model's pointer by its content, and the people by the lock's entry."""
    path = stage.outs[0]
    if stage.kind == BASE:
        pointer = read_json(path)
        seed = recipe.seed if recipe.train.init == "random" else None
        same = (
            Base(**{key: pointer[key] for key in Base.model_fields if key in pointer})
            == recipe.base
        )
        return same and pointer.get("drawn", {}).get("seed") == seed
    lock, digest = Lock(), hashlib.md5(path.read_bytes(), usedforsecurity=False)
    is_locked_file = lock.hashes(stage.name, "outs").get(path.as_posix()) == digest.hexdigest()
    return is_locked_file == (lock.identity(stage.name) == stage.identity)


def _pins_hold(stage: Stage, recipe: Recipe) -> bool:
    """Tell whether the user's table, images or model folder are as the recipe stage found them."""
    data, vision = recipe.data, recipe.vision
    if stage.kind == "people":
        return pins.pin_table(data, data.model_dump()) == data.sha256
    if stage.kind == RESNET:
        return pins.pin_images(vision.source, vision.model_dump()) == vision.sha256
    if stage.kind in (BASE, "corpus", *SHARING) and recipe.base.local:
        return pins.pin_model(recipe.model, None, recipe.model_dump())[0] == recipe.base
    return True


def _listed() -> dict[str, str]:
    return workspace.recorded(layout.CODE).get("stages", {})


def _changed(stage: Stage) -> RecencyError:
    return RecencyError(
        f"The settings, code or input files of {stage.name} have changed since the recipe stage "
        "ran, so its output would be recorded under the wrong recipe. Run `dvc repro` again."
    )


def _mismatch(stage: Stage, problem: str) -> RecencyError:
    return RecencyError(
        f"{stage.outs[0]} {problem}. After `git checkout`, run `dvc checkout`; otherwise run "
        "`dvc repro`, or `recency build` for a study that is not listed. If this message stays, "
        f"run `dvc repro --force --single-item {target(stage.name)}` first."
    )
