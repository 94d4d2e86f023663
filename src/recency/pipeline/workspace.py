"""From params.yaml to the graph of what the project should hold, and the files that record it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from recency.pipeline import layout
from recency.pipeline.dvc.definitions import render
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.graph import Graph, Stage
from recency.pipeline.methods import COSTLY, Methods
from recency.pipeline.recipe import catalogue
from recency.pipeline.recipe.catalogue import HISTORY, Outline
from recency.pipeline.recipe.checks import check_layers, check_study
from recency.pipeline.recipe.resolve import add_rows, draft_recipe, pin, read_params
from recency.pipeline.recipe.twins import with_twin
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json, write_json, write_text
from recency.settings.schema import BASE, RESNET, Recipe


def recorded(path: Path) -> dict[str, Any]:
    """Return the content of recipe.json or code.json, or an empty dict before the first run."""
    return read_json(path) if path.exists() else {}


def make_graph(
    params: Mapping[str, Any],
    earlier: Mapping[str, Any] | None = None,
    studies: Iterable[str] = (),
    optional: Iterable[str] = (),
) -> Graph:
    """Resolve and check the parameters, and return the graph of their stages.

    Args:
        params: The content of params.yaml.
        earlier: The content of the last recipe.json, whose pins are kept.
        studies: Studies that must be able to run, besides those that `params` lists.
        optional: Studies to add if they can run under this recipe.
    """
    draft = Graph(draft_recipe(params), {}, Methods())
    graph = with_studies(draft, optional, [*draft.recipe.studies, *studies])
    graph.recipe = pin(graph.recipe, params, earlier or {})
    check_layers(graph.recipe)
    return graph


def with_studies(graph: Graph, optional: Iterable[str], required: Sequence[str] = ()) -> Graph:
    """Return `graph` with the `required` studies, and those of `optional` that can run."""
    recipe, methods, outlines = graph.recipe, graph.methods, dict(graph.outlines)
    remembered, refusals = recorded(layout.CODE).get("studies", {}), dict(graph.refusals)
    for name in dict.fromkeys([*required, *optional]):
        try:
            recipe, outlines[name] = _with_study(recipe, name, methods, remembered.get(name, {}))
        except RecencyError as error:
            if name in required:
                raise
            refusals[name] = str(error)
            outlines.pop(name, None)
    extended = Graph(recipe, outlines, methods)
    extended.refusals |= refusals
    return extended


def _with_study(
    recipe: Recipe, name: str, methods: Methods, remembered: Mapping[str, Any]
) -> tuple[Recipe, Outline]:
    module = catalogue.module_of(name, recipe.checkpoints)
    if module == HISTORY:
        recipe = with_twin(recipe, name)
    unchanged = remembered.get("read_from") == _read_from(name, module, recipe, methods)
    if unchanged and "files" not in remembered["outline"]:  # a declaration may read or list those
        outline = Outline.model_validate(remembered["outline"])
    else:
        outline = catalogue.outline_of(name, recipe)
    with catalogue.blamed(name):
        recipe = add_rows(recipe, outline.checkpoints, outline.views)
        check_study(recipe, name, outline)
    return recipe, outline


def _read_from(name: str, module: str, recipe: Recipe, methods: Methods) -> str:
    return f"{methods.of('analyse', module)} {recipe.twins.get(name, '')}".strip()


def current_graph(overrides: Iterable[str] = (), **more: Iterable[str]) -> Graph:
    """Return `make_graph` of the project in this folder, with `key=value` overrides."""
    return make_graph(read_params(layout.PARAMS, overrides), recorded(layout.RECIPE), **more)


def stored_graph(*studies: str) -> Graph:
    """Return the graph that the recipe stage last wrote down, with `studies` read afresh."""
    written, code = read_json(layout.RECIPE), read_json(layout.CODE)
    try:
        recipe, outlines = stored_recipe(written, code), stored_outlines(code)
    except ValidationError:
        raise RecencyError(f"{layout.RECIPE} is out of date. Run `dvc repro recipe`.") from None
    outlines |= {name: catalogue.outline_of(name, recipe) for name in studies}
    return Graph(recipe, outlines, Methods())


def stored_recipe(written: Mapping[str, Any], code: Mapping[str, Any]) -> Recipe:
    """Put a recipe together again from the content of its recipe.json and of its code.json."""
    unlisted = code.get("unlisted", {})
    rows = {section: written.get(section, {}) | unlisted[section] for section in unlisted}
    return Recipe.model_validate({**written, **rows})


def stored_outlines(code: Mapping[str, Any]) -> dict[str, Outline]:
    """Return each study's outline from the content of a code.json, by name."""
    return {k: Outline.model_validate(v["outline"]) for k, v in code.get("studies", {}).items()}


def is_cache(name: str) -> bool:
    """Tell whether a name given to `recency build` is a cache's rather than a study's."""
    return name.startswith(f"{layout.ACTIVATIONS}/") or "__" in name or name in (BASE, RESNET)


def final_stage(graph: Graph, name: str) -> Stage:
    """Return the stage that completes `name`: a study, a view or activations/<name>.zarr."""
    if not is_cache(name):
        return graph.study(name)
    return graph.cache(name.rstrip("/").rpartition("/")[2].removesuffix(".zarr"))


def studies_among(stages: Iterable[str]) -> list[str]:
    """Return the studies whose last stage is one of the names `stages`."""
    return [name.removeprefix("publish@") for name in stages if name.startswith("publish@")]


def stages_named(graph: Graph, names: Iterable[str]) -> dict[str, Stage]:
    """Return the stages called `names`, by name, leaving out any that `graph` cannot make."""
    known: dict[str, Stage] = {}
    for study in graph.outlines:
        known |= graph.study(study).upstream()
    wanted = list(names)
    for name in wanted:
        kind, _, key = name.partition("@")
        if name not in known and (name == RESNET or kind in ("train", "capture", "view")):
            with suppress(RecencyError):  # its row is gone
                known |= graph.cache(key or name).upstream()
    return {name: known[name] for name in wanted if name in known}


def needed_for(graph: Graph, names: Iterable[str]) -> dict[str, Stage]:
    """Return all stages that the studies and caches `names` need, in an order that can run."""
    return {key: s for name in names for key, s in final_stage(graph, name).upstream().items()}


def write_project(
    graph: Graph, needed: Mapping[str, Stage], others: Iterable[str], passing: Sequence[str] = ()
) -> None:
    """Write recipe.json, code.json and a pipeline with the `needed` stages.

    Args:
        graph: The project's graph.
        needed: The stages that must be in the pipeline, by name.
        others: The names of stages that stay in it if they are built and current. One that nobody
            ran would make `dvc pull` fail, and a stale one would fill `dvc status`.
        passing: The names of stages that the running DVC may still reach. It would fail on one that
            code.json lacks, so these are listed there even if the pipeline drops them.
    """
    stages = dict(needed)
    if spare := sorted(set(others) - set(needed)):
        lock = Lock()
        for stage in stages_named(graph, spare).values():
            if lock.is_current(stage):
                stages |= stage.upstream()
    studies = {
        name: {
            "stamp": graph.stamp(name),
            "read_from": _read_from(name, graph.outlines[name].module, graph.recipe, graph.methods),
            "outline": graph.outlines[name].model_dump(exclude_defaults=True),
        }
        for name in sorted(studies_among(stages))
    }
    ordered = [stages[name] for name in sorted(stages, key=lambda n: _place(stages[n]))]
    identities = {stage.name: stage.identity for stage in ordered}
    if passing:
        made = {name: stage.identity for name, stage in stages_named(graph, passing).items()}
        last = recorded(layout.CODE).get("stages", {})
        identities |= {name: made.get(name) or last.get(name) for name in passing}
    listed, unlisted = _parted(graph)
    code = {"format": layout.FORMAT, "stages": identities, "studies": studies, "unlisted": unlisted}
    write_json(layout.RECIPE, listed)
    write_json(layout.CODE, code)
    plots = {name: graph.outlines[name].plots for name in studies}
    write_text(layout.PIPELINE, render(ordered, plots))


def _parted(graph: Graph) -> tuple[dict[str, Any], dict[str, Any]]:
    """Part the recipe from the rows that no listed study needs, which would fill DVC's tables."""
    recipe, outlines = graph.recipe, [graph.outlines[name] for name in graph.recipe.studies]
    needed = {
        "checkpoints": {name for outline in outlines for name in outline.trains(recipe)},
        "views": {name for outline in outlines for name in outline.caches.values()},
    }
    listed, unlisted = recipe.model_dump(), {}
    for section, names in needed.items():
        listed[section] = {name: row for name, row in listed[section].items() if name in names}
        spare = ((name, row) for name, row in getattr(recipe, section).items() if name not in names)
        unlisted[section] = {name: row.model_dump(exclude_none=True) for name, row in spare}
    return listed, unlisted


def _place(stage: Stage) -> tuple[int, str]:
    kinds = (*COSTLY, "measure", "analyse", "publish")
    return kinds.index(stage.kind), stage.name
