"""Keep the user's own tables, documents, models and images out of git, and say what that hides."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from recency.pipeline.fingerprints import closure, files_beside_studies, find_module
from recency.pipeline.graph import Graph
from recency.pipeline.recipe.inputs import in_project, own_inputs
from recency.plumbing.files import git_pattern


def exclude_inputs(params: Mapping[str, Any]) -> None:
    """Make git ignore each input of `params` that lies in the project, unless git tracks it.

    .gitignore covers the usual formats of tables, and this covers whatever else a run has named.
    The rule goes into the clone's own list, since a change of branch would undo one in .gitignore.
    """
    for root, path in filter(None, map(in_project, own_inputs(params).values())):
        if (root / path).exists():
            _exclude(root, path.as_posix())


def ignored_notes(graph: Graph, earlier: Mapping[str, Any]) -> Iterator[str]:
    """Name what counts in an identity, and is ignored by git and not tracked by DVC either.

    Args:
        graph: The project's graph.
        earlier: The last recipe.json. An input is named only when its content is new.
    """
    outlines = [graph.outlines[name] for name in graph.recipe.studies]
    own = [outline.module for outline in outlines if outline.module.startswith("studies.")]
    named = [Path(file) for outline in outlines for file in outline.files]
    if own:
        named += files_beside_studies()
        named += filter(None, (find_module(m) for m in closure(own) if not m.startswith("recency")))
    for path in _unshared(path for path in named if not path.is_absolute()):
        yield (
            f"git ignores {path}, which counts in a study's identity, so that study will be stale "
            f"in a clone. Share it with `git add -f {path}`."
        )
    new = graph.recipe.contents.items() - earlier.get("contents", {}).items()
    for path in _unshared(Path(name) for name, _ in sorted(new)):
        yield (
            f"git ignores {path}. A clone can use the results without it, but cannot train again. "
            f"To share it, run `dvc add {path}`."
        )


def _unshared(paths: Iterable[Path]) -> list[str]:
    names = {
        path.as_posix()
        for path in paths
        if path.exists() and not any(Path(f"{part}.dvc").exists() for part in (path, *path.parents))
    }
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return _git(Path(), *listing, "--", *sorted(names)).split("\0")[:-1] if names else []


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "--literal-pathspecs", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8")
    return done.stdout.rstrip("\n")


def _exclude(root: Path, path: str) -> None:
    git = partial(_git, root)
    stageable = git("ls-files", "--others", "--exclude-standard", "--", path)
    if stageable and not git("ls-files", "--", path):
        rules = root / git("rev-parse", "--git-path", "info/exclude")
        rules.parent.mkdir(exist_ok=True)
        with rules.open("a", encoding="utf-8") as file:
            file.write(f"\n/{git_pattern(git('rev-parse', '--show-prefix') + path)}\n")
