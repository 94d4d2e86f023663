"""Refuse an input that DVC would delete along with a stage's output."""

import os
from collections.abc import Iterator
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.recipe.inputs import own_inputs
from recency.plumbing.errors import RecencyError
from recency.settings.schema import BASE, Recipe


def check_inputs(recipe: Recipe) -> None:
    """Refuse a model, table or image folder at, in or above an output path, through links too."""
    outputs = [*layout.OUTPUTS, *(layout.MODELS / name for name in (BASE, *recipe.checkpoints))]
    places = {place: output for output in outputs for place in (_entry(output), output.resolve())}
    for key, text in own_inputs(recipe.model_dump()).items():
        path = Path(text).expanduser()
        above = (output for place, output in places.items() if path.resolve() in place.parents)
        within = (
            places[part]
            for entry in _reached(path)
            for part in (entry, *entry.parents)
            if part in places
        )
        if output := next(above, None) or next(within, None):
            raise RecencyError(
                f"{key}: {text} lies at, in or above {output}, which DVC deletes before it builds "
                f"it. Move or copy it to a folder of your own, such as inputs/, and name that."
            )


def _entry(path: Path) -> Path:
    """Return the directory entry that `path` names: a link itself, and not what it points to."""
    path = path.absolute()
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _reached(path: Path) -> Iterator[Path]:
    """Yield every directory entry that reading `path`, or the files in it, passes through."""
    links = (file for file in path.rglob("*") if file.is_symlink())
    waiting, seen = [file.absolute() for file in (path, *links)], set()
    while waiting:
        current = waiting.pop()
        waiting += (parent for parent in current.parents if parent.is_symlink())
        if (entry := _entry(current)) not in seen:
            seen.add(entry)
            yield entry
            if entry.is_symlink():
                waiting.append(entry.parent / os.readlink(entry))
