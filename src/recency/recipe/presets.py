"""The named models."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from recency.recipe.footprint import Shape
from recency.recipe.schema import Section


class Preset(Section):
    names: tuple[str, str]  # the short name and the hub id
    revision: str
    shape: Shape
    params: dict[str, Any]


def presets() -> list[Preset]:
    rows = YAML(typ="safe").load(Path(__file__).with_name("presets.yaml"))
    return [Preset.model_validate(row) for row in rows]


def find_preset(model: str) -> Preset | None:
    return next((p for p in presets() if model.lower() in map(str.lower, p.names)), None)
