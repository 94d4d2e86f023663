"""Read the results that ship with recency, in metrics/reference/<preset>/seed<N>/<study>.json."""

from pathlib import Path
from typing import Any

from recency.pipeline import layout
from recency.plumbing.files import read_json
from recency.settings.presets import presets
from recency.settings.schema import Recipe


def _folder() -> Path:
    return layout.REFERENCE if layout.REFERENCE.is_dir() else layout.template() / layout.REFERENCE


def nearest_shipped(recipe: Recipe) -> str:
    """Name the folder of shipped results to set beside a recipe's own.

    That is its preset's if results ship for it, and otherwise the default preset's. Documents are
    set beside the runs on FOLDOC, since results on aliases say nothing of them.
    """
    default = presets()[0].names[0]
    if recipe.data.documents:
        return f"{default}/{'foldoc-random' if recipe.train.init == 'random' else 'foldoc'}"
    return recipe.preset if recipe.preset and (_folder() / recipe.preset).is_dir() else default


def reference_runs(preset: str, study: str) -> list[dict[str, Any]]:
    """Return the metrics that ship for a study under a preset, one dict for each seed."""
    return [read_json(path) for path in sorted((_folder() / preset).glob(f"seed*/{study}.json"))]
