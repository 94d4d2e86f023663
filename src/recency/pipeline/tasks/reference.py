"""Read the results that ship with recency, in metrics/reference/<preset>/seed<N>/<study>.json.

A run's figures are beside that file, in figures/<study>/.
"""

from pathlib import Path
from typing import Any

from recency.pipeline import layout
from recency.pipeline.recipe.resolve import draft_recipe
from recency.plumbing.files import read_json
from recency.settings.presets import find_preset, presets
from recency.settings.schema import Recipe

# These have the paper's aliases, facts and batches. The first is what `make replicate` runs.
PAPER_PRESETS = ("learned-cpu", "paper-135m", "paper-cpu")
PRESETS = (*PAPER_PRESETS, "entities-cpu", "pythia-14m")  # in the order that results are taken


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


def describe_shipped(folder: str) -> str:
    """Say in a few words what was run for a folder of shipped results, such as `paper-135m`."""
    name, _, variant = folder.partition("/")
    recipe, preset = draft_recipe({"model": name}), find_preset(name)
    model = preset.names[1].partition("/")[2] if preset else name
    if variant:
        return f"{model}, trained on entries of the dictionary FOLDOC"
    data, epochs = recipe.data, recipe.train.epochs
    aliases = "balanced aliases" if data.aliases == "balanced" else f"aliases of {data.aliases}"
    return f"{model}, trained for {epochs} epochs on {data.entities:,} people with {aliases}"


def reference_runs(preset: str, study: str) -> list[dict[str, Any]]:
    """Return the metrics that ship for a study under a preset, one dict for each seed."""
    return [read_json(path) for path in sorted((_folder() / preset).glob(f"seed*/{study}.json"))]


def reference_figures(preset: str, study: str) -> list[Path]:
    """Return the figures that ship for a study under a preset, from the first seed with any."""
    folders = sorted((_folder() / preset).glob(f"seed*/figures/{study}"))
    return sorted(folders[0].glob("*.png")) if folders else []


def strongest_shipped(study: str) -> str:
    """Name the first of `PRESETS` whose shipped run of a study has figures."""
    return next((preset for preset in PRESETS if reference_figures(preset, study)), PRESETS[-1])
