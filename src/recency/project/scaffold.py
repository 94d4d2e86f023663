"""Make or upgrade a DVC project from the files that this package was built with."""

import contextlib
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from recency.pipeline import adoption, ownership
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import back_up, remove, write_text
from recency.project.faults import find_faults
from recency.recipe.resolve import draft_recipe, read_params

# A checkout's own params.yaml will not do for a new project, since `dvc exp run -S` edits it.
DEFAULT_PARAMS = Path(__file__).with_name("default_params.yaml")
_REFRESHED = ("dvc.yaml", "pipeline/curves.json", "pipeline/grid.json")
_ONCE = (".gitignore", ".gitattributes", ".dvcignore", "pipeline/dvc.yaml")
_SRC_NOTE = """\
Your own studies go in studies/: `recency new-study NAME` starts one.
Stages run the installed recency package, or src/recency if you put a copy here.
"""
_NOTES = ("data/README.md", "models/README.md", "activations/README.md")
# Earlier releases ignored these folders whole, which hides notes and blocks `dvc add` in them.
_OLD_RULES = ("/data/", "/models/", "/activations/", ".draft-*")


def _copy(names: tuple[str, ...], folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(layout.template() / name, folder / name)


def init_project(folder: Path) -> None:
    """Set up `folder` with the pipeline, git and DVC, and replace nothing that it holds.

    Inside a git repository, the project becomes a subdirectory of that repository.
    """
    made = (*_REFRESHED, layout.PARAMS, *_ONCE, ".dvc", "src")
    if taken := [name for name in made if (folder / name).exists()]:
        raise RecencyError(
            f"{folder} already has {taken[0]}. Choose a new folder, or refresh a project's "
            "pipeline with `recency init --upgrade`."
        )
    if not shutil.which("git"):
        raise RecencyError("DVC projects need git. Install it.")
    _copy((*_REFRESHED, *_ONCE), folder)
    shutil.copyfile(DEFAULT_PARAMS, folder / layout.PARAMS)
    _copy(tuple(name for name in _NOTES if not (folder / name).exists()), folder)
    (folder / "src").mkdir()
    (folder / "src/README.md").write_text(_SRC_NOTE)
    run = partial(subprocess.run, cwd=folder, capture_output=True, text=True)
    # git answers 1 if a repository can track the folder, 0 if it ignores it, and 128 outside any.
    tracked = run(["git", "check-ignore", "--quiet", ".dvc/config"]).returncode == 1
    below = tracked and not (folder / ".git").exists()
    dvc = (sys.executable, "-m", "dvc")
    for command in (
        *[("git", "init", "--quiet")] * (not below),
        (*dvc, "init", "--quiet", *["--subdir"] * below),
        (*dvc, "config", "cache.type", "hardlink,copy"),
    ):
        if (done := run(command)).returncode:
            raise RecencyError(f"`{' '.join(command[-3:])}` failed in {folder}: {done.stderr}")


def upgrade_project(folder: Path) -> list[str]:
    """Refresh a project's pipeline files, and adopt what an earlier release built in it.

    Returns:
        The sentences to show the user. They begin with what will be computed again, and why.
    """
    if not (folder / layout.PARAMS).is_file() or not (folder / "pipeline").is_dir():
        raise RecencyError(
            f"{folder} is not a recency project. Run `recency init` without --upgrade."
        )
    with contextlib.chdir(folder):
        if not (layout.package() / "plumbing").is_dir():
            raise RecencyError(
                "src/recency is a copy of an earlier release, and stages would run it. Update it "
                "(in a clone, with `git pull`), or move it away to use the installed package."
            )
        ownership.refuse_if_busy()
        draft_recipe(read_params(layout.PARAMS))  # a mistake in it stops this before any change
        changed = [n for n in _REFRESHED if _lines(Path(n)) != _lines(layout.template() / n)]
        replaced = changed + [layout.PIPELINE.as_posix()] * adoption.is_released_pipeline()
        replaced += [layout.LOCK.as_posix()] * adoption.unadopted()
        kept = [
            f"Kept the earlier {n} as {back_up(Path(n))}." for n in replaced if Path(n).exists()
        ]
        _copy(tuple(changed), Path())
        _add_rules(Path(".gitignore"), _OLD_RULES)
        _add_rules(Path(".gitattributes"))
        doubts: list[str] = []
        adopted, refused = adoption.adopt(partial(find_faults, doubts=doubts))
        remove(layout.PIPELINE.parent / "watch.yaml")
    notes = [f"{name} will be redone if needed: {reason}." for name, reason in refused.items()]
    following = [name for name, stage in adopted.items() if refused.keys() & stage.upstream()]
    notes += [f"So will what is made from those: {', '.join(following)}."] * bool(following)
    count = len(adopted) - len(following)
    return notes + doubts + kept + [f"Adopted the outputs of {count} stages."] * bool(count)


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def _add_rules(path: Path, outdated: tuple[str, ...] = ()) -> None:
    """Give the user's file the template's lines that it lacks, and keep the user's own."""
    present, wanted = _lines(path), _lines(layout.template() / path)
    if not set(wanted) <= set(present):
        theirs = [line for line in present if line not in (*wanted, *outdated)]
        write_text(path, "\n".join([*wanted, *theirs]) + "\n")
