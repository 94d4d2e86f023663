"""Look up the presets, each of which names a model and the recipe that suits it."""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from recency.plumbing.errors import RecencyError
from recency.settings.footprint import Shape
from recency.settings.schema import Settings

PAPER = "paper"  # the preset that changes nothing


class Preset(Settings):
    """A model at a fixed commit, and the values in which its recipe differs from the paper's.

    Attributes:
        names: The preset's short name and the model's id on the Hugging Face hub.
        revision: The commit of the model's repository.
        shape: The model's dimensions, from which costs are estimated without downloading it.
        params: The values that fill the nulls of params.yaml, nested as they are there.
        for_cpu: Whether the recipe was made small enough for a CPU.
    """

    names: tuple[str, str]
    revision: str
    shape: Shape
    params: dict[str, Any]
    for_cpu: bool = False


@cache
def presets() -> list[Preset]:
    """Return every preset of presets.yaml. The first is the default."""
    rows = YAML(typ="safe").load(Path(__file__).with_name("presets.yaml"))
    return [Preset.model_validate(row) for row in rows]


def find_preset(model: str) -> Preset | None:
    """Return the first preset with this short name or hub id in any letter case, or None."""
    return next((p for p in presets() if model.lower() in map(str.lower, p.names)), None)


def choose_preset(model: str, named: object) -> Preset | None:
    """Return the preset that `preset:` names in params.yaml, or the model's own if that is null.

    The result is None where the paper's values apply: for `preset: paper`, or for a model that has
    no preset.
    """
    if named is None:
        return find_preset(model)
    name = str(named).strip().lower()
    if name != PAPER and not find_preset(name):
        names = ", ".join(preset.names[0] for preset in presets())
        raise RecencyError(f"preset: {named!r} is not {PAPER} or one of {names}.")
    return find_preset(name)
