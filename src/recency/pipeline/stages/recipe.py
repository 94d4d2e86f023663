"""Turn params.yaml and the studies' declarations into recipe.json, code.json and the pipeline."""

import sys
from pathlib import Path

from recency.pipeline import chain, fingerprints, layout, outputs, privacy, workspace
from recency.pipeline.dvc import extending, parallel, reach
from recency.pipeline.dvc.definitions import defined, is_todays
from recency.pipeline.dvc.handover import received
from recency.pipeline.dvc.request import request
from recency.pipeline.recipe.changes import preset_changes
from recency.pipeline.recipe.resolve import read_params
from recency.pipeline.tasks.currency import page_is_true, with_results
from recency.pipeline.tasks.forecast import forecast
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import remove_drafts


def run() -> None:
    """Check everything that can be checked before any long work, and write the pipeline."""
    written_as = workspace.recorded(layout.CODE).get("format")
    if not is_todays() or (layout.LOCK.exists() and written_as != layout.FORMAT):
        raise RecencyError(
            "Another release made this project. Run `recency init --upgrade .`, which keeps its "
            "checkpoints and caches."
        )
    params, earlier = read_params(layout.PARAMS), workspace.recorded(layout.RECIPE)
    outputs.require_no_links()
    privacy.exclude_inputs(params)
    known, also = defined(), received().also
    studies = [name for name in also if not workspace.is_cache(name)]
    graph = workspace.make_graph(
        params, earlier, studies, [*workspace.studies_among(known), *with_results()]
    )
    if layout.REPORT.exists() and not page_is_true(graph):
        layout.REPORT.unlink()  # A run that fails must not leave another recipe's page.
    if changes := preset_changes(params, earlier, graph.recipe):
        print(changes, file=sys.stderr)
    needed = workspace.needed_for(graph, [*graph.recipe.studies, *also])
    outputs.require_only_ours((workspace.stages_named(graph, known) | needed).values())
    notes = chain.library_notes(needed.values()) + chain.edit_notes(graph.methods, needed.values())
    for note in (*notes, *privacy.ignored_notes(graph, earlier)):
        print(note, file=sys.stderr)
    wanted = workspace.needed_for(graph, also) or needed
    at_hand = reach.recall(wanted, asked := request())
    if asked.builds:
        forecast(graph, [stage for name, stage in wanted.items() if name not in at_hand])
    early = list(wanted.values()) if parallel.lanes(graph.recipe.compute) > 1 else []
    redefined = extending.note_changes(known, needed, early)
    workspace.write_project(graph, needed, known, list(known) if redefined else [])
    fingerprints.remember_sources()
    beside = {Path(), layout.PIPELINE.parent, layout.MODELS, layout.PEOPLE.parent}
    for folder in {*beside, *layout.OUTPUTS}:
        remove_drafts(folder)
