"""Read the results that ship with recency, in metrics/reference/<preset>/seed<N>/<study>.json."""

from pathlib import Path
from typing import Any

from recency.pipeline import layout
from recency.plumbing.files import read_json
from recency.settings.presets import presets


def _folder() -> Path:
    return layout.REFERENCE if layout.REFERENCE.is_dir() else layout.template() / layout.REFERENCE


def nearest_preset(preset: str | None) -> str:
    """Return `preset` if results ship for it, and otherwise the name of the default preset."""
    return preset if preset and (_folder() / preset).is_dir() else presets()[0].names[0]


def reference_runs(preset: str, study: str) -> list[dict[str, Any]]:
    """Return the metrics that ship for a study under a preset, one dict for each seed."""
    return [read_json(path) for path in sorted((_folder() / preset).glob(f"seed*/{study}.json"))]
