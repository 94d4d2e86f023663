"""Run DVC, and ask it about the files on disk."""

import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from recency.pipeline import layout
from recency.pipeline.dvc.handover import child_environment
from recency.pipeline.graph import Stage
from recency.plumbing.errors import RecencyError


def target(name: str) -> str:
    """Return the argument by which DVC's commands address the pipeline's stage `name`."""
    return f"{layout.PIPELINE.as_posix()}:{name}"


def altered(stages: Iterable[Stage]) -> list[str]:
    """Return the names of those `stages` whose outputs on disk are not the ones in the lock."""
    if not (names := [stage.name for stage in stages]):
        return []
    from dvc.repo import Repo

    with Repo() as repo, repo.lock:
        loaded = {stage.addressing: stage for stage in repo.index.stages}
        return [name for name in names if loaded[target(name)].changed_outs()]


def dvc(
    *arguments: str,
    failure: str = "What finished before it is kept.",
    module: str = "dvc",
    **handover: Any,
) -> None:
    """Run a DVC command in this project, and raise a `RecencyError` if it fails.

    Args:
        *arguments: What follows `dvc` on the command line.
        failure: The sentence that ends the error's message.
        module: What Python runs as DVC's command line.
        **handover: Fields of the `Handover` that its stages get.
    """
    command = [sys.executable, "-m", module, *arguments]
    if subprocess.run(command, env=child_environment(**handover)).returncode:
        raise RecencyError(f"`dvc {arguments[0]}` failed; its message is above. {failure}")
