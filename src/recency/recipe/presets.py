"""The named models."""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from recency.plumbing.errors import RecencyError
from recency.recipe.footprint import Shape
from recency.recipe.schema import Section

PAPER = "paper"  # the preset that changes nothing


class Preset(Section):
    """A named model at a commit, and the values in which its recipe differs from the paper's."""

    names: tuple[str, str]  # the short name and the hub id
    revision: str
    shape: Shape
    params: dict[str, Any]


@cache
def presets() -> list[Preset]:
    """All of them; the first is the default."""
    rows = YAML(typ="safe").load(Path(__file__).with_name("presets.yaml"))
    return [Preset.model_validate(row) for row in rows]


def find_preset(model: str) -> Preset | None:
    """The first with this short name or hub id, in any letter case."""
    return next((p for p in presets() if model.lower() in map(str.lower, p.names)), None)


def choose_preset(model: str, named: object) -> Preset | None:
    """The preset that `preset:` names, or else the model's own; None means the paper's values."""
    if named is None:
        return find_preset(model)
    name = str(named).strip().lower()
    if name != PAPER and not find_preset(name):
        names = ", ".join(preset.names[0] for preset in presets())
        raise RecencyError(f"preset: {named!r} is not {PAPER} or one of {names}.")
    return find_preset(name)
