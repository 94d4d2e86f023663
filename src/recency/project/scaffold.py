"""Make a DVC project from the pipeline definition that this package was built with."""

import shutil
import subprocess
import sys
from pathlib import Path

from recency.errors import RecencyError
from recency.recipe.fingerprints import PACKAGE
from recency.stages.recipe import write_watch

_PIPELINE = ("dvc.yaml", "pipeline/dvc.yaml", "pipeline/curves.json", "pipeline/grid.json")
_ONCE = ("params.yaml", ".gitignore", ".dvcignore")
_SRC_NOTE = "Stages run the installed recency package, or src/recency if you put a copy here.\n"


def _template() -> Path:
    """A wheel carries a copy of the checkout's own files."""
    return PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]


def _copy(names: tuple[str, ...], folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_template() / name, folder / name)


def init_project(folder: Path) -> None:
    taken = [name for name in (*_PIPELINE, *_ONCE, ".dvc", "src") if (folder / name).exists()]
    if taken:
        raise RecencyError(
            f"{folder} already has {taken[0]}. Choose a new folder, or refresh a project's "
            "pipeline with `recency init --upgrade`."
        )
    if not shutil.which("git"):
        raise RecencyError("DVC projects need git. Install it.")
    _copy((*_PIPELINE, *_ONCE), folder)
    (folder / "src").mkdir()
    (folder / "src/README.md").write_text(_SRC_NOTE)
    write_watch(folder, outside=True)
    dvc = (sys.executable, "-m", "dvc")
    for command in (
        ("git", "init", "--quiet"),
        (*dvc, "init", "--quiet"),
        (*dvc, "config", "cache.type", "hardlink,copy"),
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RecencyError(f"`{' '.join(command[-3:])}` failed in {folder}: {done.stderr}")


def upgrade_project(folder: Path) -> list[Path]:
    """Refresh the pipeline files. Returns where those that differed were kept."""
    if not (folder / _PIPELINE[1]).is_file():
        raise RecencyError(
            f"{folder} is not a recency project. Run `recency init` without --upgrade."
        )
    kept = []
    for name in _PIPELINE:
        path = folder / name
        if path.exists() and path.read_bytes() == (_template() / name).read_bytes():
            continue
        if path.exists():
            free = (path.with_name(f"{path.name}.old{number}") for number in range(1, 10_000))
            kept.append(path.rename(next(backup for backup in free if not backup.exists())))
        _copy((name,), folder)
    return kept
