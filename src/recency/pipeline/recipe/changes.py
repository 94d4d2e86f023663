"""Say what a change of model does to the rest of the recipe."""

from collections.abc import Iterator, Mapping
from typing import Any

from recency.pipeline.recipe.resolve import draft_recipe
from recency.settings.presets import PAPER, find_preset, presets
from recency.settings.schema import Recipe

_SECTIONS = {"data", "train", "mixed_epochs", "capture", "probe", "vision"}


def preset_changes(params: Mapping[str, Any], earlier: Mapping[str, Any], recipe: Recipe) -> str:
    """Write the notice that lists the settings which a new model's preset changes.

    Args:
        params: The content of params.yaml.
        earlier: The last recipe.json, or an empty mapping before the first run.
        recipe: What `params` resolve to.

    Returns:
        The notice, or "" if the preset is the same as before or the user has named one.
    """
    usual = find_preset(earlier["model"]) if earlier else presets()[0]
    before = earlier.get("preset") or (usual.names[0] if usual else PAPER)
    if (
        params.get("preset")
        or before == recipe.preset
        or not (before == PAPER or find_preset(before))
    ):
        return ""
    old, new = (
        dict(flatten(draft_recipe({**params, "preset": name}).model_dump(include=_SECTIONS)))
        for name in (before, recipe.preset)
    )
    lines = [f"  {key}: {old[key]} -> {new[key]}" for key in new if old.get(key) != new[key]]
    if not lines:
        return ""
    keep = f"-S {'' if 'preset' in params else '+'}preset={before}"
    return "\n".join(
        [
            f"The model {recipe.model} takes the values of the preset {recipe.preset}:",
            *lines,
            f"To keep those of {before} with this model, add {keep}.",
        ]
    )


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of nested mappings."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
