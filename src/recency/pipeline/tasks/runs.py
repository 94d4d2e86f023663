"""The finished runs of a study: in the workspace, in commits and in DVC's experiments."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recency.pipeline import layout
from recency.pipeline.chain import check_results
from recency.pipeline.graph import Graph, is_current
from recency.pipeline.methods import Methods
from recency.pipeline.workspace import stored_outlines, stored_recipe
from recency.plumbing.errors import RecencyError, first_line

if TYPE_CHECKING:
    from dvc.repo import Repo

WORKSPACE = "workspace"
Reader = Callable[[Path], Any]


@dataclass(frozen=True)
class Run:
    """One finished run of a study.

    Attributes:
        name: The experiment or revision that holds it, or "workspace".
        seed: The recipe's seed.
        setting: All else that can change its numbers, from `setting_of`.
        metrics: The content of its metrics/<study>.json.
    """

    name: str
    seed: int
    setting: dict[str, Any]
    metrics: dict[str, Any]


def setting_of(graph: Graph, study: str, stamp: dict[str, Any]) -> dict[str, Any]:
    """Return what two runs of `study` must share to be seeds of one experiment."""
    parts = {key: value for key, value in graph.ingredients(study).items() if key != "seed"}
    return {"model": stamp["model"], **parts, "code": stamp["code"]}


def gather(study: str, revisions: Sequence[str], every_commit: bool) -> tuple[list[Run], list[str]]:
    """Collect the runs of `study` whose metrics carry the stamp of their own recipe and code.

    Args:
        study: The name of the study.
        revisions: The experiments or commits to read. If there are none, it reads the workspace,
            HEAD and the experiments of HEAD.
        every_commit: Whether to read the experiments of every commit rather than just HEAD's.

    Returns:
        The runs, and the names of the revisions that have no such result.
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
    recipe = stored_recipe(read(layout.RECIPE), code)
    graph = Graph(recipe, stored_outlines(code), methods)
    # The workspace's code may have been edited since the recipe stage ran.
    stamp = graph.stamp(study) if name == WORKSPACE else code["studies"][study]["stamp"]
    if not is_current(metrics, stamp):
        return None
    if name == WORKSPACE:
        check_results(graph, [study])
    return Run(name, recipe.seed, setting_of(graph, study, metrics["stamp"]), metrics)


def _sources(revisions: Sequence[str], every_commit: bool) -> Iterator[tuple[str, Reader]]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from scmrepo.exceptions import SCMError

    try:
        with Repo() as repo:
            if not revisions and not repo.scm.no_commits:
                by_commit = repo.experiments.ls(all_commits=every_commit).values()
                names = sorted(name for some in by_commit for name, _ in some)
                revisions = [WORKSPACE, "HEAD", *names]
            for name in revisions or [WORKSPACE]:
                yield name, _reader(repo, name)
    except (DvcException, SCMError) as error:
        raise RecencyError(
            f"Cannot read the experiments: {first_line(error)}. Run this in a project's root."
        ) from None


def _reader(repo: "Repo", name: str) -> Reader:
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
