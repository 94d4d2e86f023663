"""Run one recipe on several seeds, each as a DVC experiment in a temporary copy of the project."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from recency.pipeline.dvc.commands import dvc
from recency.pipeline.graph import Graph
from recency.pipeline.tasks.runs import gather, setting_of
from recency.plumbing.errors import RecencyError

Metrics = dict[str, Any]
_DVC = "recency.pipeline.dvc.utf8"


def results_by_seed(graph: Graph, studies: Iterable[str]) -> dict[str, dict[int, Metrics]]:
    """Return, by study and seed, the metrics of each run that differs from `graph` in no more."""
    results: dict[str, dict[int, Metrics]] = {}
    for study in studies:
        wanted = setting_of(graph, study, graph.stamp(study))
        for run in sorted(gather(study, (), every_commit=True)[0], key=lambda run: run.seed):
            if run.setting == wanted:
                results.setdefault(study, {}).setdefault(run.seed, run.metrics)
    return results


def run_seeds(
    graph: Graph, seeds: Sequence[int], overrides: Sequence[str], jobs: int
) -> dict[str, list[Metrics]]:
    """Run those of `seeds` that have no results yet.

    This does not use DVC's queue, which can only be run whole, with all that the user has put in
    it, and whose worker dies if the project's path has a letter outside ASCII.

    Args:
        graph: The project's graph, with `overrides` applied.
        seeds: The seeds whose results are wanted.
        overrides: Settings as `key=value`, other than the seed.
        jobs: How many seeds run at once.

    Returns:
        For each listed study, its metrics in the order of `seeds`.
    """
    studies = graph.recipe.studies

    def missing(results: dict[str, dict[int, Metrics]]) -> list[int]:
        return [s for s in seeds if any(s not in results.get(study, {}) for study in studies)]

    def run(seed: int) -> None:
        settings = (f"--set-param={text}" for text in (*overrides, f"seed={seed}"))
        with suppress(RecencyError):  # the other seeds go on, and this one is named below
            dvc("--wait-for-lock", "exp", "run", "--temp", *settings, module=_DVC)

    results = results_by_seed(graph, studies)
    if waiting := missing(results):
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(run, waiting))
        results = results_by_seed(graph, studies)
    if failed := missing(results):
        raise RecencyError(
            f"Seed {', '.join(map(str, failed))} gave no result for this recipe: either it failed, "
            "with a message above, or the settings or code changed before it began. The project "
            "must be committed to git. Running this again keeps the finished seeds."
        )
    return {study: [results[study][seed] for seed in seeds] for study in studies}
