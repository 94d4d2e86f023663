"""The finished runs of a study: in the workspace, in commits and in DVC's experiments."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recency.pipeline.graph import Graph, is_current
from recency.pipeline.methods import Methods
from recency.pipeline.workspace import stored_outlines
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError, first_line
from recency.recipe.catalogue import HISTORY, Outline, outline_of, study_modules
from recency.recipe.schema import Recipe

WORKSPACE = "workspace"
Reader = Callable[[Path], Any]


@dataclass(frozen=True)
class Run:
    """One result, with all that can change its numbers but the seed in `setting`."""

    name: str
    seed: int
    setting: dict[str, Any]
    metrics: dict[str, Any]


def setting_of(graph: Graph, study: str, stamp: dict[str, Any]) -> dict[str, Any]:
    """What two runs must share to be seeds of one experiment."""
    parts = {key: value for key, value in graph.ingredients(study).items() if key != "seed"}
    return {"model": stamp["model"], **parts, "code": stamp.get("code", "release 0.1")}


def gather(study: str, revisions: Sequence[str], every_commit: bool) -> tuple[list[Run], list[str]]:
    """The runs whose metrics carry their own recipe's and code's stamp, and the others' names.

    Without `revisions`: the workspace, HEAD, and the experiments of HEAD or of `every_commit`.
    """
    runs, skipped, methods = [], [], Methods()
    for name, read in _sources(revisions, every_commit):
        try:
            run = _run(name, read, study, methods)
        except (FileNotFoundError, KeyError, ValueError, RecencyError):
            run = None
        if run:
            runs.append(run)
        else:
            skipped.append(name)
    return runs, skipped


def _run(name: str, read: Reader, study: str, methods: Methods) -> Run | None:
    metrics, code = read(layout.METRICS / f"{study}.json"), read(layout.CODE)
    recipe = Recipe.model_validate({k: v for k, v in read(layout.RECIPE).items() if k != "tree"})
    if "studies" in code:
        graph = Graph(recipe, stored_outlines(code), methods)
        # The workspace's code may have been edited since the recipe stage ran.
        stamp = graph.stamp(study) if name == WORKSPACE else code["studies"][study]["stamp"]
    else:  # release 0.1, in which a history read one cache and a stamp left out the code
        alone = Outline(module=HISTORY, caches={"trained": study})
        outline = outline_of(study, recipe) if study in study_modules() else alone
        graph = Graph(recipe, {study: outline}, methods)
        stamp = {"recipe": graph.stamp(study)["recipe"]}
    if not is_current(metrics, stamp):
        return None
    return Run(name, recipe.seed, setting_of(graph, study, metrics["stamp"]), metrics)


def _sources(revisions: Sequence[str], every_commit: bool) -> Iterator[tuple[str, Reader]]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from scmrepo.exceptions import SCMError

    try:
        with Repo() as repo:
            if not revisions and not repo.scm.no_commits:
                found = repo.experiments.ls(all_commits=every_commit).values()
                names = sorted(name for some in found for name, _ in some)
                revisions = [WORKSPACE, "HEAD", *names]
            for name in revisions or [WORKSPACE]:
                yield name, _reader(repo, name)
    except (DvcException, SCMError) as error:
        raise RecencyError(
            f"Cannot read the experiments: {first_line(error)}. Run this in a project's root."
        ) from None


def _reader(repo: Any, name: str) -> Reader:
    from dvc.exceptions import DvcException
    from dvc.scm import resolve_rev
    from scmrepo.exceptions import SCMError

    if name == WORKSPACE:
        return lambda path: json.loads(path.read_bytes())
    try:
        files = repo.scm.get_fs(resolve_rev(repo.scm, name))
    except (DvcException, SCMError, ValueError):
        raise RecencyError(
            f"There is no experiment or revision {name!r}. `dvc exp list --all-commits` names them."
        ) from None
    root = Path(repo.root_dir).relative_to(repo.scm.root_dir)
    return lambda path: json.loads(files.cat_file(f"/{(root / path).as_posix()}"))
