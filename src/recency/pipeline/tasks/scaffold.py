"""Make a DVC project from the files that this package was built with."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from dvc.config import Config

from recency.pipeline import layout
from recency.pipeline.recipe.defaults import default_params
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import write_text

REFRESHED = ("dvc.yaml", "pipeline/curves.json", "pipeline/grid.json")
_ONCE = (".gitignore", ".gitattributes", ".dvcignore", "pipeline/dvc.yaml")
_SRC_NOTE = """\
Your own studies go in studies/: `recency new-study NAME` starts one.
Stages run the installed recency package, or src/recency if you put a copy here.
"""
_NOTES = ("data/README.md", "models/README.md", "activations/README.md")


def copy_template(names: tuple[str, ...], folder: Path) -> None:
    """Copy the template's files of these `names` into `folder`."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(layout.template() / name, folder / name)


def init_project(folder: Path) -> None:
    """Set up `folder` with the pipeline, git and DVC, and replace nothing that it holds.

    Inside a git repository, the project becomes a subdirectory of that repository.
    """
    made = (*REFRESHED, layout.PARAMS, *_ONCE, ".dvc", "src")
    if taken := [name for name in made if (folder / name).exists()]:
        raise RecencyError(
            f"{folder} already has {taken[0]}. Choose a new folder, or refresh a project's "
            "pipeline with `recency init --upgrade`."
        )
    if not shutil.which("git"):
        raise RecencyError("DVC projects need git. Install it.")
    copy_template((*REFRESHED, *_ONCE), folder)
    write_text(folder / layout.PARAMS, default_params())
    copy_template(tuple(name for name in _NOTES if not (folder / name).exists()), folder)
    (folder / "src").mkdir()
    (folder / "src/README.md").write_text(_SRC_NOTE)
    unreported = {**os.environ, "DVC_NO_ANALYTICS": "1"}
    run = partial(subprocess.run, cwd=folder, env=unreported, capture_output=True, text=True)
    # git answers 1 if a repository can track the folder, 0 if it ignores it, and 128 outside any.
    tracked = run(["git", "check-ignore", "--quiet", ".dvc/config"]).returncode == 1
    dvc = (sys.executable, "-m", "dvc")
    commands: list[tuple[str, ...]] = [("git", "init", "--quiet"), (*dvc, "init", "--quiet")]
    if tracked and not (folder / ".git").exists():
        commands = [(*dvc, "init", "--quiet", "--subdir")]
    for command in commands:
        if (done := run(command)).returncode:
            raise RecencyError(f"`{' '.join(command[-3:])}` failed in {folder}: {done.stderr}")
    with Config(str(folder / ".dvc")).edit() as values:
        values["cache"]["type"] = "hardlink,copy"
        values["core"]["analytics"] = False


def turn_off_telemetry(folder: Path) -> None:
    """Stop DVC from reporting its use in the project `folder`, unless the user has chosen."""
    config = Config(str(folder / ".dvc"))
    if not any("analytics" in config.read(level).get("core", {}) for level in config.LEVELS):
        with config.edit() as values:
            values["core"]["analytics"] = False
