"""Where a project keeps things, relative to its root."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
RECIPE = Path("recipe.json")
CODE = Path("code.json")
ROOT_PIPELINE = Path("dvc.yaml")
PIPELINE = Path("pipeline/dvc.yaml")
LOCK = Path("pipeline/dvc.lock")
PENDING = Path("pipeline/pending.txt")
SOURCE = Path("src")
OWN_STUDIES = SOURCE / "studies"
PEOPLE = Path("data/people.jsonl")
CORPUS = Path("data/corpus")
MODELS = Path("models")
ACTIVATIONS = Path("activations")
MEASUREMENTS = Path("measurements")
CURVES = Path("curves")
RESULTS = Path("results")
FIGURES = Path("figures")
METRICS = Path("metrics")
REFERENCE = METRICS / "reference"
SCRATCH = Path(".scratch")
REDEFINED = SCRATCH / "redefined.txt"
# All that stages write, but for the checkpoints: models/ may hold the user's own models too.
OUTPUTS = (PEOPLE, CORPUS, ACTIVATIONS, MEASUREMENTS, CURVES, RESULTS, FIGURES, METRICS, SCRATCH)

_INSTALLED = Path(__file__).parents[1]


def cache_path(name: str) -> Path:
    """Of the activation cache of a checkpoint or view."""
    return ACTIVATIONS / f"{name}.zarr"


def measurement_path(kind: str, *checkpoints: str) -> Path:
    """Of the arrays that one kind of measurement takes from `checkpoints`."""
    return MEASUREMENTS / f"{'__'.join([kind, *checkpoints])}.npz"


def package() -> Path:
    """The source that this project's stages run: its own src/recency, or the installed one."""
    own = SOURCE / "recency"
    return own if (own / "__init__.py").is_file() else _INSTALLED


def template() -> Path:
    """The files that a new project starts from. A wheel carries a copy of the checkout's own."""
    return _INSTALLED / "template" if (_INSTALLED / "template").is_dir() else _INSTALLED.parents[1]


def locate(text: str) -> Path:
    """A path from params.yaml. A queued experiment's copy lacks what git does not track."""
    path = Path(text).expanduser()
    return path if path.exists() else Path(os.environ.get("DVC_ROOT", ".")) / path
