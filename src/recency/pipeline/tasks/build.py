"""Build studies or caches that params.yaml does not list, and leave it as it is."""

from collections.abc import Sequence

from recency.pipeline import workspace
from recency.pipeline.dvc import ownership
from recency.pipeline.dvc.commands import dvc, target


def build(names: Sequence[str]) -> None:
    """Build each of `names`: a study, a view, or the path activations/<checkpoint>.zarr."""
    ownership.refuse_if_busy()
    # This refuses what cannot run, before any work.
    graph = workspace.current_graph(
        studies=[name for name in names if not workspace.is_cache(name)]
    )
    targets = [target(workspace.final_stage(graph, name).name) for name in names]
    dvc("repro", "recipe", also=list(names))
    try:
        dvc("repro", "extend", *targets, also=list(names))
    finally:
        dvc("repro", "--quiet", "recipe")  # what was not built leaves the pipeline again
