"""List the files and folders of the user's own that a recipe names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recency.plumbing.files import locate
from recency.settings.presets import find_preset


def own_inputs(values: Mapping[str, Any]) -> dict[str, str]:
    """Return what may be the path of a model, table or images, by its key in params.yaml.

    `values` are those of params.yaml or of a recipe. They need not have been validated.
    """
    sections = {key: part for key, part in values.items() if isinstance(part, Mapping)}
    data, vision = sections.get("data", {}), sections.get("vision", {})
    given = {
        "model": (values.get("model"), ()),
        "data.source": (data.get("source"), ("generated", "cvdb")),
        "data.documents": (data.get("documents"), ()),
        "vision.source": (vision.get("source"), ("glyphs",)),
    }
    paths = {
        k: text for k, (text, own) in given.items() if isinstance(text, str) and text not in own
    }
    return {key: text for key, text in paths.items() if key != "model" or not find_preset(text)}


def in_project(text: str) -> tuple[Path, Path] | None:
    """Return the project's root and an input's path from there, or None if it lies outside.

    For a queued experiment that root is its own copy, or else the project that it was copied from.
    """
    path = Path(os.path.abspath(locate(text)))
    roots = (Path.cwd(), Path(os.path.abspath(os.environ.get("DVC_ROOT", "."))))
    return next(((root, path.relative_to(root)) for root in roots if root in path.parents), None)
