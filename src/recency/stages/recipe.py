"""Turn params.yaml and the studies' declarations into recipe.json, code.json and the pipeline."""

import os
import re
import sys
from pathlib import Path

from recency.pipeline import (
    adoption,
    chain,
    dvcfiles,
    extending,
    fingerprints,
    ownership,
    parallel,
    workspace,
)
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import remove_drafts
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
    params, earlier = read_params(layout.PARAMS), workspace.recorded(layout.RECIPE)
    known, also = dvcfiles.defined(), os.environ.get(ALSO, "").split()
    studies = [name for name in also if not workspace.is_cache(name)]
    graph = workspace.make_graph(params, earlier, studies, workspace.studies_among(known))
    if changes := preset_changes(params, earlier, graph.recipe):
        print(changes, file=sys.stderr)
    asked = workspace.needed_for(graph, also)
    if targets := _targets():
        for stage in workspace.stages_named(graph, targets).values():
            asked |= stage.upstream()
    needed = workspace.needed_for(graph, graph.recipe.studies) | asked
    for note in chain.library_notes(needed.values()):
        print(note, file=sys.stderr)
    early = list((asked or needed).values()) if parallel.lanes(graph.recipe.compute) > 1 else []
    redefined = extending.note_changes(known, needed, early)
    workspace.write_project(graph, needed, known, list(known) if redefined else [])
    fingerprints.remember_sources()
    beside = {Path(), layout.PIPELINE.parent, layout.MODELS, layout.PEOPLE.parent}
    for folder in {*beside, *layout.OUTPUTS}:
        remove_drafts(folder)


def _targets() -> list[str]:
    """Return the stages of pipeline/dvc.yaml that the running DVC's command line names."""
    return re.findall(r"pipeline/dvc\.yaml:(\S+)", " ".join(ownership.runs().values()))
