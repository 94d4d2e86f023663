"""params.yaml and the studies' declarations -> recipe.json, code.json and pipeline/dvc.yaml."""

import os
import sys
from pathlib import Path

from recency import layout
from recency.errors import RecencyError
from recency.files import remove_drafts
from recency.pipeline import adoption, dvcfiles, extending, fingerprints, parallel, project
from recency.recipe.changes import preset_changes
from recency.recipe.resolve import read_params

ALSO = "RECENCY_ALSO"  # how `recency build` names what params.yaml does not list


def run() -> None:
    """Check everything that can be checked before any long work, and write the pipeline."""
    if (layout.PIPELINE.parent / "watch.yaml").exists() or adoption.unadopted():
        raise RecencyError(
            "An earlier release made this project. Run `recency init --upgrade .`, which keeps its "
            "checkpoints and caches."
        )
    params, earlier = read_params(layout.PARAMS), project.recorded(layout.RECIPE)
    also, known = os.environ.get(ALSO, "").split(), dvcfiles.defined()
    studies = [name for name in also if not project.is_cache(name)]
    graph = project.make_graph(params, earlier, studies, project.studies_among(known))
    needed = project.needed_for(graph, [*graph.recipe.studies, *also])
    if changes := preset_changes(params, earlier, graph.recipe):
        print(changes, file=sys.stderr)
    asked = project.needed_for(graph, also) if also else needed
    early = list(asked.values()) if parallel.lanes(graph.recipe.compute) > 1 else []
    redefined = extending.note_changes(known, needed, early)
    project.write_project(graph, needed, known, list(known) if redefined else [])
    fingerprints.remember_sources()
    beside = {Path(), layout.PIPELINE.parent, layout.MODELS, layout.PEOPLE.parent}
    for folder in {*beside, *layout.OUTPUTS}:
        remove_drafts(folder)
