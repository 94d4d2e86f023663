"""Keep the user's own tables, documents, models and images out of git."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recency.pipeline.recipe.inputs import in_project, own_inputs


def exclude_inputs(params: Mapping[str, Any]) -> None:
    """Make git ignore each input of `params` that lies in the project, unless git tracks it.

    .gitignore covers the usual formats of tables, and this covers whatever else a run has named.
    The rule goes into the clone's own list, since a change of branch would undo one in .gitignore.
    """
    for root, path in filter(None, map(in_project, own_inputs(params).values())):
        if (root / path).exists():
            _exclude(root, path.as_posix())


def _exclude(root: Path, path: str) -> None:
    def git(*arguments: str) -> str:
        command = ["git", "--literal-pathspecs", *arguments]
        done = subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")
        return done.stdout.rstrip("\n")

    stageable = git("ls-files", "--others", "--exclude-standard", "--", path)
    if stageable and not git("ls-files", "--", path):
        rules = root / git("rev-parse", "--git-path", "info/exclude")
        pattern = re.sub(r"[*?[\\ ]", r"\\\g<0>", git("rev-parse", "--show-prefix") + path)
        rules.parent.mkdir(exist_ok=True)
        with rules.open("a", encoding="utf-8") as file:
            file.write(f"\n/{pattern}\n")
