"""Find studies by name: the package's, the project's own under src/studies, and histories."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from recency.pipeline import layout
from recency.plumbing.errors import RecencyError, first_line
from recency.settings.schema import RESNET, Recipe, Settings

if TYPE_CHECKING:
    from recency.evidence.declarations import Study

HISTORY = "recency.studies.history"


class Outline(Settings):
    """What the pipeline needs of a study. code.json keeps it, since studies are slow to import.

    Attributes:
        module: The module that declares the study.
        caches: For each argument of its analysis that takes a cache, that cache's name.
        measurements: For each that takes a measurement, its kind and then its checkpoints.
        checkpoints: The rows that it adds to those of params.yaml.
        views: The views that it adds to those of params.yaml.
        plots: The tables that `dvc plots` draws.
        files: The files and folders that it names, from the project's root where they lie in it.
        needs_direction: Whether it needs a linear probe at one token.
    """

    module: str
    caches: dict[str, str] = {}
    measurements: dict[str, list[str]] = {}
    checkpoints: dict[str, dict[str, Any]] = {}
    views: dict[str, dict[str, Any]] = {}
    plots: list[str] = []
    files: list[str] = []
    needs_direction: bool = False

    @property
    def uses_language(self) -> bool:
        """Whether it reads a language model rather than just the ResNet."""
        return bool(self.measurements) or any(name != RESNET for name in self.caches.values())

    def trains(self, recipe: Recipe) -> list[str]:
        """List every checkpoint that the study needs, parents first."""
        ends = [recipe.view(name).checkpoint for name in self.caches.values() if name != RESNET]
        ends += [end for _, *checkpoints in self.measurements.values() for end in checkpoints]
        return list(dict.fromkeys(step for end in ends for step in recipe.lineage(end)))

    def require_files(self) -> None:
        """Refuse the study if a file that it names is missing."""
        if missing := [name for name in self.files if not Path(name).exists()]:
            raise RecencyError(
                f"The study names {missing[0]} in `files`, which is missing. Paths start at the "
                "project's root, and a queued experiment sees only files that git tracks."
            )


def split_kind(kind: str) -> tuple[str, str]:
    """Split the kind of a study's own measurement, `<study>-<key of needs>`, into those two.

    For a built-in kind, such as "readers", the study is the empty text.
    """
    study, _, key = kind.rpartition("-")
    return study, key


def study_modules() -> dict[str, str]:
    """Return the module of each study that has a file, by the study's name."""
    modules: dict[str, str] = {}
    folders = {"recency.studies": layout.package() / "studies", "studies": layout.OWN_STUDIES}
    for package, folder in folders.items():
        for path in sorted(folder.glob("*.py")):
            if re.search(rb"^STUDY\b", path.read_bytes(), re.M):
                if path.stem in modules:
                    raise RecencyError(f"{path} has the name of a built-in study. Rename it.")
                modules[path.stem] = f"{package}.{path.stem}"
    return modules


def module_of(name: str, checkpoints: Mapping[str, Any]) -> str:
    """Return the module that declares a study. Each name in `checkpoints` is a study too."""
    modules = study_modules()
    if name in modules or name in checkpoints:
        return modules.get(name, HISTORY)
    if (path := layout.OWN_STUDIES / f"{name}.py").is_file():
        raise RecencyError(f"{path} declares no study. End it with `STUDY = recency.Study(...)`.")
    raise RecencyError(
        f"There is no study {name!r}. Choose from {', '.join(modules)}, name a checkpoint, or "
        f"make it with `recency new-study {name}`. A queued or temporary experiment sees only "
        "files that git tracks."
    )


def load_study(name: str, recipe: Recipe | None = None) -> "Study":
    """Import a study's declaration. A history needs the `recipe` that holds its row."""
    from recency.evidence.declarations import Study

    module = module_of(name, recipe.checkpoints if recipe else {})
    if module == HISTORY:
        twin = recipe.twins.get(name, name) if recipe else name
        return importlib.import_module(module).declare(name, twin)
    with blamed(name):
        study = _import(module).STUDY
        if not isinstance(study, Study):
            raise TypeError("STUDY should be a recency.Study")
    return study


def _import(module: str) -> ModuleType:
    if not module.startswith("recency."):
        for loaded in [name for name in sys.modules if name.split(".")[0] == "studies"]:
            del sys.modules[loaded]
        source = str(layout.SOURCE.resolve())
        sys.path[:] = [source, *(entry for entry in sys.path if entry != source)]
        importlib.invalidate_caches()
        # Python trusts bytecode whose source has the same length and was saved in the same second.
        sys.dont_write_bytecode = True
    return importlib.import_module(module)


def outline_of(name: str, recipe: Recipe) -> Outline:
    """Import the study `name`, and note down what the pipeline needs to know of it."""
    study, module = load_study(name, recipe), module_of(name, recipe.checkpoints)
    needs = study.needs.items()
    with blamed(name):
        files = [study.files] if isinstance(study.files, str | Path) else study.files
        outline = Outline(
            module=module,
            caches={key: need for key, need in needs if isinstance(need, str)},
            measurements={
                key: [need.kind if isinstance(need.kind, str) else f"{name}-{key}"]
                + list(need.checkpoints)
                for key, need in needs
                if not isinstance(need, str)
            },
            checkpoints={key: dict(row) for key, row in study.checkpoints.items()},
            views={key: dict(view) for key, view in study.views.items()},
            plots=list(study.plots),
            files=[_from_root(Path(file).expanduser()) for file in files],
            needs_direction=study.needs_direction,
        )
        outline.require_files()
    return outline


def _from_root(path: Path) -> str:
    """Shorten a path inside the project, so that a clone in another place has the same identity."""
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Show a mistake in the user's own study `name` by its file and line, with no traceback."""
    path = layout.OWN_STUDIES / f"{name}.py"
    try:
        yield
    except Exception as error:
        if not path.is_file():
            raise
        source, package = layout.SOURCE.resolve(), layout.package().resolve()
        frames = [
            (Path(f.filename).resolve(), f) for f in traceback.extract_tb(error.__traceback__)
        ]
        theirs = [(p, f) for p, f in frames if source in p.parents and package not in p.parents]
        where, line = str(path), ""
        if isinstance(error, SyntaxError):
            where = f"{error.filename}, line {error.lineno}"
        elif theirs:
            file, frame = theirs[-1]
            where = f"{layout.SOURCE / file.relative_to(source)}, line {frame.lineno}"
            line = f"\n    {frame.line}"
        known = isinstance(error, RecencyError)
        what = str(error) if known else f"{type(error).__name__}: {first_line(error)}"
        raise RecencyError(f"{where}: {what}{line}") from None
