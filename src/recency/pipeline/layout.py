"""Where a project keeps things, relative to its root."""

import os
from pathlib import Path

FORMAT = 6  # of pipeline/dvc.yaml and code.json; a project of another must be upgraded first
PARAMS = Path("params.yaml")
RECIPE = Path("recipe.json")
CODE = Path("code.json")
PIPELINE = Path("pipeline/dvc.yaml")
LOCK = Path("pipeline/dvc.lock")
PENDING = Path("pipeline/pending.txt")
ENDED = Path("pipeline/ended")  # a file for each study, which the report stage waits for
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
SUMMARIES = METRICS / "summary"
REPORT = Path("report.html")
REFERENCE = METRICS / "reference"
SCRATCH = Path(".scratch")
RECALLED_BASE = SCRATCH / "base.json"  # models/base, as an earlier run of this recipe wrote it
# All that stages write, but for the checkpoints: models/ may hold the user's own models too.
OUTPUTS = (PEOPLE, CORPUS, ACTIVATIONS, MEASUREMENTS, CURVES, RESULTS, FIGURES, METRICS, SCRATCH)

_COPY, _INSTALLED = SOURCE / "recency", Path(__file__).parents[1]


def is_project() -> bool:
    """Say whether this folder is a project's root. Any other DVC project has a params.yaml too."""
    return PARAMS.is_file() and PIPELINE.is_file()


def cache_path(name: str) -> Path:
    """Return the path of the activation cache of the checkpoint or view `name`."""
    return ACTIVATIONS / f"{name}.zarr"


def measurement_path(kind: str, *checkpoints: str) -> Path:
    """Return the path of the arrays that one kind of measurement takes from `checkpoints`."""
    return MEASUREMENTS / f"{'__'.join([kind, *checkpoints])}.npz"


def package() -> Path:
    """Return the folder of the package that stages run: src/recency, or else the installed one."""
    return _COPY if os.path.isfile(f"{_COPY}/__init__.py") else _INSTALLED


def template() -> Path:
    """Return the folder that a new project's files are copied from, in a wheel or a checkout."""
    return _INSTALLED / "template" if (_INSTALLED / "template").is_dir() else _INSTALLED.parents[1]
