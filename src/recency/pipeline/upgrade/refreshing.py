"""Refresh a project's pipeline files, and adopt what an earlier release built in it."""

import contextlib
from functools import partial
from pathlib import Path

from recency.pipeline import layout
from recency.pipeline.dvc import ownership
from recency.pipeline.recipe.resolve import draft_recipe, read_params
from recency.pipeline.tasks.scaffold import REFRESHED, copy_template, turn_off_telemetry
from recency.pipeline.upgrade import adoption
from recency.pipeline.upgrade.defects import find_faults
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import back_up, write_text

# Earlier releases ignored these folders whole, which hides notes and blocks `dvc add` in them.
_OLD_RULES = ("/data/", "/models/", "/activations/", ".draft-*")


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
        if not (layout.package() / "pipeline/upgrade").is_dir():
            raise RecencyError(
                "src/recency is a copy of an earlier release, and stages would run it. Update it "
                "(in a clone, with `git pull`), or move it away to use the installed package."
            )
        ownership.refuse_if_busy()
        draft_recipe(read_params(layout.PARAMS))  # a mistake in it stops this before any change
        changed = [n for n in REFRESHED if _lines(Path(n)) != _lines(layout.template() / n)]
        replaced = list(changed)
        if adoption.is_released_pipeline():
            replaced.append(layout.PIPELINE.as_posix())
        if adoption.unadopted():
            replaced.append(layout.LOCK.as_posix())
        backups = [
            f"Kept the earlier {n} as {back_up(Path(n))}." for n in replaced if Path(n).exists()
        ]
        copy_template(tuple(changed), Path())
        _add_rules(Path(".gitignore"), _OLD_RULES)
        _add_rules(Path(".gitattributes"))
        _add_rules(Path(".dvcignore"))
        turn_off_telemetry(Path())
        doubts: list[str] = []
        kept, refused = adoption.adopt(partial(find_faults, doubts=doubts))
    notes = [f"{name} will be redone if needed: {reason}." for name, reason in refused.items()]
    following = [name for name, stage in kept.items() if refused.keys() & stage.upstream()]
    if following:
        notes.append(f"So will what is made from those: {', '.join(following)}.")
    notes += doubts + backups
    if count := len(kept) - len(following):
        notes.append(f"Adopted the outputs of {count} stages.")
    return notes


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def _add_rules(path: Path, outdated: tuple[str, ...] = ()) -> None:
    """Give the user's file the template's lines that it lacks, and keep the user's own."""
    present, wanted = _lines(path), _lines(layout.template() / path)
    if not set(wanted) <= set(present):
        theirs = [line for line in present if line not in (*wanted, *outdated)]
        write_text(path, "\n".join([*wanted, *theirs]) + "\n")
