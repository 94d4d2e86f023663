"""Run one recipe on several seeds through DVC's queue."""

from collections.abc import Iterable, Sequence
from typing import Any

from recency.pipeline.dvcfiles import dvc
from recency.pipeline.graph import Graph
from recency.plumbing.errors import RecencyError
from recency.project.runs import gather, setting_of


def results_by_seed(graph: Graph, studies: Iterable[str]) -> dict[str, dict[int, dict[str, Any]]]:
    """By study and seed, the metrics of every run that differs from `graph` in its seed alone."""
    found: dict[str, dict[int, dict[str, Any]]] = {}
    for study in studies:
        wanted = setting_of(graph, study, graph.stamp(study))
        for run in sorted(gather(study, (), every_commit=True)[0], key=lambda run: run.seed):
            if run.setting == wanted:
                found.setdefault(study, {}).setdefault(run.seed, run.metrics)
    return found


def run_seeds(
    graph: Graph, seeds: Sequence[int], overrides: Sequence[str], jobs: int
) -> dict[str, list[dict[str, Any]]]:
    """Run those of `seeds` that have no results yet. Returns each listed study's, in order."""
    studies = graph.recipe.studies

    def missing(found: dict[str, dict[int, Any]]) -> list[str]:
        return [str(s) for s in seeds if any(s not in found.get(study, {}) for study in studies)]

    found = results_by_seed(graph, studies)
    if waiting := missing(found):
        settings = (f"--set-param={text}" for text in (*overrides, f"seed={','.join(waiting)}"))
        dvc("exp", "run", "--queue", *settings, failure="Commit the project to git, and try again.")
        dvc("exp", "run", "--run-all", f"--jobs={jobs}", failure="See `dvc queue status`.")
        found = results_by_seed(graph, studies)
    if failed := missing(found):
        raise RecencyError(
            f"Seed {', '.join(failed)} gave no result. `dvc queue status` names the runs, and "
            "`dvc queue logs NAME` says why. Running this again keeps the finished seeds."
        )
    return {study: [found[study][seed] for seed in seeds] for study in studies}
