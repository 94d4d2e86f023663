"""params.yaml and the studies' declarations -> recipe.json, code.json and pipeline/dvc.yaml."""

import os
from pathlib import Path

from recency.pipeline.unchanged import State
from recency.plumbing import layout
from recency.plumbing.files import remove_drafts

ALSO = "RECENCY_ALSO"  # how `recency build` names what params.yaml does not list


def run() -> None:
    """Check everything that can be checked before any long work, and write the pipeline."""
    also = os.environ.get(ALSO, "").split()
    if not (state := State(also)).unchanged:
        from recency.pipeline.refreshing import refresh

        recipe = refresh(also)
        state.note([recipe.model, recipe.data.source, recipe.vision.source])
    beside = {Path(), layout.PIPELINE.parent, layout.MODELS, layout.PEOPLE.parent}
    for folder in {*beside, *layout.OUTPUTS}:
        remove_drafts(folder)
