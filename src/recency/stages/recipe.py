"""params.yaml -> recipe.json and code.json."""

from pathlib import Path

from recency import layout
from recency.files import read_json, write_json
from recency.recipe.fingerprints import PACKAGE, fingerprints
from recency.recipe.resolve import read_params, resolve
from recency.recipe.schema import Recipe

# DVC cannot depend on a parameter that is only sometimes a path. It does see NaN as changed every
# time, so this value reruns the stage exactly while there is something outside to hash again.
_WATCH = """\
# Written by the recipe stage. NaN makes DVC repeat that short stage on every run, to notice edits
# to a table, a model folder, an image folder or the installed package.
outside_inputs: {}
"""


def current_recipe(overrides: tuple[str, ...] = ()) -> Recipe:
    earlier = read_json(layout.RECIPE) if layout.RECIPE.exists() else None
    return resolve(read_params(layout.PARAMS, overrides), earlier)


def write_watch(root: Path, outside: bool) -> None:
    (root / layout.WATCH).write_text(_WATCH.format(".nan" if outside else "false"))


def run() -> None:
    recipe = current_recipe()
    write_json(layout.RECIPE, recipe.model_dump())
    write_json(layout.CODE, fingerprints())
    installed = PACKAGE.resolve().parent != Path("src").resolve()
    pinned = recipe.base.local or bool(recipe.data.sha256 or recipe.vision.sha256)
    write_watch(Path(), installed or pinned)
