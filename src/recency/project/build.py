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
    stages = (name if name in STUDIES else f"history@{name}" for name in names)
    targets = [f"pipeline/dvc.yaml:{stage}" for stage in stages]
    if subprocess.run([sys.executable, "-m", "dvc", "repro", *targets]).returncode:
        raise RecencyError("A stage failed; its message is above. What finished before it is kept.")
    for name in names:
        publish.run(name)
