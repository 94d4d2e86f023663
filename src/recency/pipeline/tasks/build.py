"""Build studies or caches that params.yaml does not list, and leave it as it is."""

import sys
from collections.abc import Sequence

from recency.pipeline import workspace
from recency.pipeline.dvc import ownership
from recency.pipeline.dvc.commands import dvc, target
from recency.pipeline.recipe.catalogue import study_modules
from recency.pipeline.tasks.closing import close_run


def build(names: Sequence[str]) -> None:
    """Build each of `names`: a study, a view, or the path activations/<checkpoint>.zarr.

    With no names, it builds every study that can run with the recipe, and names the others.
    """
    ownership.refuse_if_busy()
    if not names:
        every = workspace.current_graph(optional=(known := study_modules()))
        for name, reason in every.refusals.items():
            print(f"Leaving out {name}. {reason}", file=sys.stderr)
        names = [name for name in known if name in every.outlines]
    # This refuses what cannot run, before any work.
    studies = [name for name in names if not workspace.is_cache(name)]
    graph = workspace.current_graph(studies=studies)
    targets = [target(workspace.final_stage(graph, name).name) for name in names]
    dvc("repro", "recipe", also=list(names))
    try:
        dvc("repro", "extend", *targets, also=list(names))
    finally:
        dvc("repro", "--quiet", "recipe")  # what was not built leaves the pipeline again
        close_run(studies)
