"""Start a study of the user's own."""

import re
import subprocess
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.recipe.catalogue import study_modules
from recency.pipeline.recipe.checks import RESERVED
from recency.pipeline.recipe.resolve import built_in, read_params
from recency.plumbing.errors import RecencyError

_TEMPLATE = Path(__file__).with_name("study.py.txt")


def new_study(name: str) -> Path:
    """Write a working study to src/studies/<name>.py, and return that path.

    The file is also staged in git, since queued and temporary experiments see only tracked files.
    """
    rows = [*built_in()["checkpoints"], *(read_params(layout.PARAMS).get("checkpoints") or {})]
    path = layout.OWN_STUDIES / f"{name}.py"
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", name) or "__" in name:
        raise RecencyError(
            f"{name!r} cannot name a study. Use a letter, then letters, digits, - and single _."
        )
    if name.lower() in ("true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "nan"):
        raise RecencyError(f"YAML would not read {name} as a name. Choose another.")
    if path.exists():
        raise RecencyError(f"{path} exists. Edit it, or choose another name.")
    if name.lower() in map(str.lower, (*study_modules(), *RESERVED, *rows)):
        raise RecencyError(
            f"A study, a checkpoint or a stage is called {name}. Choose another name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_TEMPLATE.read_bytes())
    subprocess.run(["git", "add", "--", path], check=False, capture_output=True)
    return path
