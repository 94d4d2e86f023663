"""Build studies that params.yaml does not list, and leave it as it is."""

import subprocess
import sys
from collections.abc import Sequence

from recency.errors import RecencyError
from recency.recipe.catalogue import STUDIES
from recency.stages import publish
from recency.stages.recipe import current_recipe


def build(names: Sequence[str]) -> None:
    current_recipe((f"studies=[{','.join(names)}]",))  # refuses what cannot run, before any work
    for name in names:
        stage = name if name in STUDIES else f"history@{name}"
        if subprocess.run(
            [sys.executable, "-m", "dvc", "repro", f"pipeline/dvc.yaml:{stage}"]
        ).returncode:
            raise RecencyError(f"The study {name} failed. Its message is above.")
        publish.run(name)
