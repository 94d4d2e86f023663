"""A hash, for each DVC stage, of just the source that it imports."""

import ast
from functools import cache
from pathlib import Path

from recency.files import hash_files, hash_value
from recency.recipe.catalogue import MEASURED, STUDIES

PACKAGE = Path(__file__).parents[1]


def _source(module: str) -> Path | None:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return next((p for p in (path / "__init__.py", path.with_suffix(".py")) if p.is_file()), None)


@cache
def _imports(path: Path) -> frozenset[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.update((node.module, *(f"{node.module}.{alias.name}" for alias in node.names)))
    return frozenset(name for name in names if name.startswith("recency."))


def sources(*modules: str) -> set[Path]:
    """The files of `modules` and of all that they import from this package."""
    found: set[Path] = set()
    waiting = list(modules)
    while waiting:
        path = _source(waiting.pop())
        if path and path not in found:
            found.add(path)
            waiting += _imports(path)
    return found


def stage_modules() -> dict[str, tuple[str, ...]]:
    """The modules that each key of code.json starts from."""
    plain = ("base", "people", "corpus", "train", "capture", "resnet", "publish")
    modules: dict[str, tuple[str, ...]] = {name: (f"recency.stages.{name}",) for name in plain}
    for name in MEASURED:
        modules[f"measure.{name}"] = ("recency.stages.measure", f"recency.measurements.{name}")
    for name in (*STUDIES, "history"):
        modules[f"analyse.{name}"] = ("recency.stages.analyse", f"recency.studies.{name}")
    return modules


def fingerprints() -> dict[str, object]:
    tree: dict = {}
    for key, modules in stage_modules().items():
        group, _, name = key.rpartition(".")
        digest = "c" + hash_value(hash_files(PACKAGE, sources(*modules)))[:12]
        (tree.setdefault(group, {}) if group else tree)[name] = digest
    return tree
