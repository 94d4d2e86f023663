"""Bring recipe.json, code.json and pipeline/dvc.yaml up to date."""

import sys
from collections.abc import Sequence

from recency.pipeline import adoption, dvcfiles, extending, fingerprints, parallel, workspace
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.recipe.changes import preset_changes
from recency.recipe.resolve import read_params
from recency.recipe.schema import Recipe


def refresh(also: Sequence[str]) -> Recipe:
    """For the studies in params.yaml, and the studies or caches `also`."""
    if (layout.PIPELINE.parent / "watch.yaml").exists() or adoption.unadopted():
        raise RecencyError(
            "An earlier release made this project. Run `recency init --upgrade .`, which keeps its "
            "checkpoints and caches."
        )
    params, earlier = read_params(layout.PARAMS), workspace.recorded(layout.RECIPE)
    known = dvcfiles.defined()
    studies = [name for name in also if not workspace.is_cache(name)]
    graph = workspace.make_graph(params, earlier, studies, workspace.studies_among(known))
    needed = workspace.needed_for(graph, [*graph.recipe.studies, *also])
    if changes := preset_changes(params, earlier, graph.recipe):
        print(changes, file=sys.stderr)
    asked = workspace.needed_for(graph, also) if also else needed
    early = list(asked.values()) if parallel.lanes(graph.recipe.compute) > 1 else []
    redefined = extending.note_changes(known, needed, early)
    workspace.write_project(graph, needed, known, list(known) if redefined else [])
    fingerprints.remember_sources()
    return graph.recipe
