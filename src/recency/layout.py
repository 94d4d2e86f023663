"""Where a project keeps things, relative to its root."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
RECIPE = Path("recipe.json")
CODE = Path("code.json")
WATCH = Path("pipeline/watch.yaml")
PEOPLE = Path("data/people.jsonl")
CORPUS = Path("data/corpus")
MODELS = Path("models")
ACTIVATIONS = Path("activations")
MEASUREMENTS = Path("measurements")
CURVES = Path("curves")
RESULTS = Path("results")
FIGURES = Path("figures")
METRICS = Path("metrics")
SCRATCH = Path(".scratch")


def cache_path(name: str) -> Path:
    return ACTIVATIONS / f"{name}.zarr"


def locate(text: str) -> Path:
    """A path from params.yaml. A queued experiment's copy lacks what git does not track."""
    path = Path(text).expanduser()
    return path if path.exists() else Path(os.environ.get("DVC_ROOT", ".")) / path
