"""Turn params.yaml into a recipe, in which the user's values override the preset's.

Whatever neither of them sets takes the paper's value, which is the default in schema.py.
"""

import difflib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from recency.pipeline.recipe import pins, tracked
from recency.pipeline.recipe.checks import check_recipe
from recency.pipeline.recipe.inputs import own_inputs
from recency.pipeline.recipe.overlaps import check_inputs
from recency.pipeline.recipe.twins import with_controls
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import locate
from recency.settings import schema
from recency.settings.blocks import pool_size
from recency.settings.presets import PAPER, choose_preset, find_preset
from recency.settings.schema import Recipe, Settings

BUILT_IN = Path(__file__).with_name("histories.yaml")
_MAX_BYTES = 1_000_000
_PAPER_LORA_LR = 2e-4
_PHRASE_TOKENS = 5
_DERIVED = {"base", "sha256", "pins", "contents", "twins", "parts"}
_PINS = {"model": ("base", "revision"), "data": ("data", "sha256"), "vision": ("vision", "sha256")}
_UNPINNED = {"source": "", "revision": ""}


def read_params(path: Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Read params.yaml, and apply each `key=value` of `overrides` as `dvc exp run -S` would."""
    if not path.is_file():
        raise RecencyError(f"There is no {path} here. Go to a project, or run `recency init DIR`.")
    if path.stat().st_size > _MAX_BYTES:
        raise RecencyError(f"{path} is over 1 MB. It should hold parameters only.")
    try:
        params = _load(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeError:
        raise RecencyError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(params, dict):
        raise RecencyError(f"{path} should hold `key: value` lines.")
    return with_overrides(params, overrides)


def with_overrides(params: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Return `params` with each `key=value` of `overrides` applied."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise RecencyError(f"Write the override {override!r} as key=value.")
        value = _load(text, f"The override {override!r}")
        for part in reversed(key.lstrip("+").split(".")):
            value = {part: value}
        params = _merge(params, value)
    return params


def _load(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise RecencyError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def resolve(params: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> Recipe:
    """Make a recipe from `params` by `draft_recipe` and then `pin`, without its studies' rows."""
    return pin(draft_recipe(params), params, earlier or {})


def draft_recipe(params: Mapping[str, Any]) -> Recipe:
    """Fill in the nulls of `params` from the preset and the paper, and validate the result.

    The draft is not yet pinned to its inputs, and lacks the checkpoints that studies declare.
    """
    given = {key: value for key, value in params.items() if key != "revision"}
    _refuse_unknown(given, Recipe, "")
    model = given.get("model")
    if not isinstance(model, str) or not model.strip():
        raise RecencyError("model: should be a preset's name, a hub id or a folder.")
    preset = choose_preset(model.strip(), given.pop("preset", None))
    given, usual = _without_nulls(given), dict(preset.params if preset else {})
    if preset != find_preset(model.strip()) or _has_processes(given.get("compute")):
        usual.pop("compute", None)  # it suits the preset's own model, in one process
    values = _merge(usual, given)
    for section, kind in (("checkpoints", schema.Row), ("views", schema.View)):
        values[section] = _beside_built_in(section, values.get(section, {}), kind)
    rows = values.pop("checkpoints")
    named = {"model": model.strip(), "preset": preset.names[0] if preset else PAPER}
    draft = _validate({**values, **named, "base": _UNPINNED, "checkpoints": {}})

    values = draft.model_dump()
    if draft.train.method == "lora" and "lr" not in draft.train.model_fields_set:
        values["train"]["lr"] = _PAPER_LORA_LR
    if draft.data.aliases == "phrases" and "alias_tokens" not in draft.data.model_fields_set:
        values["data"]["alias_tokens"] = _PHRASE_TOKENS
    values["data"]["alias_pool"] = (
        pool_size(draft.data) if draft.data.aliases == "balanced" else None
    )
    if draft.data.documents:
        values["data"] |= _for_documents(draft.data, given.get("data", {}))
    elif draft.data.source.lower() in ("generated", "cvdb"):
        values["data"]["source"] = draft.data.source.lower()
    values["checkpoints"] = (
        {name: _row(name, row, draft) for name, row in rows.items()}
        if isinstance(rows, dict)
        else rows
    )
    recipe = _validate(values)
    recipe = with_controls(recipe, built_in()["controls"], as_declared(recipe, {}).checkpoints)
    check_inputs(recipe)
    check_recipe(recipe)
    return recipe


def as_declared(recipe: Recipe, own: Mapping[str, Any]) -> Recipe:
    """Return `recipe` without the user's changes to the built-in rows and to a study's `own`."""
    declared = {**own, **built_in()["checkpoints"]}
    rows = {name: schema.Row(**_row(name, row, recipe)) for name, row in declared.items()}
    return recipe.model_copy(update={"checkpoints": recipe.checkpoints | rows})


def _for_documents(data: schema.Data, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `data` that differ for documents. A short file gives all that it has."""
    own = {"documents", "entities", "name_column", "text_column", "document_tokens"}
    if stray := [
        key for key, value in given.items() if key not in own and value not in ({}, "none")
    ]:
        raise RecencyError(f"data.{stray[0]} is for people, and data.documents is set. Remove one.")
    values = schema.Data(aliases="none").model_dump(exclude=own)
    if "entities" not in given and (path := locate(data.documents or "")).is_file():
        from recency.corpus.documents import FEWEST_WORDS, read_documents  # It imports pandas.

        values["entities"] = sum(1 for _ in islice(read_documents(path, data), data.entities))
        if values["entities"] < schema.MIN_ENTITIES:
            raise RecencyError(
                f"{data.documents} has {values['entities']} documents of {FEWEST_WORDS} words or "
                f"more, and a run needs {schema.MIN_ENTITIES}. Add some."
            )
    return values


def add_rows(recipe: Recipe, checkpoints: Mapping[str, Any], views: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with the checkpoints and views that a study declares added to it.

    Where the recipe already has one of the same name, the recipe's is kept.
    """
    if not checkpoints and not views:
        return recipe
    values = recipe.model_dump()
    rows = {name: _row(name, row, recipe) for name, row in checkpoints.items()}
    values |= {"checkpoints": rows | values["checkpoints"], "views": {**views, **values["views"]}}
    extended = _validate(values, "")
    check_recipe(extended)
    return extended


def pin(recipe: Recipe, params: Mapping[str, Any], earlier: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with its model, table and images tied to a commit or a hash of content.

    Args:
        recipe: The result of `draft_recipe`.
        params: The values of params.yaml, whose `revision` may name a revision of the model.
        earlier: The last recipe.json, or an empty dict. Its hub commits are kept, and its hashes
            stand in for a table or folder that is out of reach.
    """
    values, recorded = recipe.model_dump(), earlier.get("contents", {})
    inputs = own_inputs(values)
    for text in inputs.values():
        tracked.require_pulled(text, recorded)
    values["data"]["sha256"] = pins.pin_table(recipe.data, earlier.get("data", {}))
    values["vision"]["sha256"] = pins.pin_images(recipe.vision.source, earlier.get("vision", {}))
    if recipe.data.documents and not locate(recipe.data.documents).is_file():
        counted = (params.get("data") or {}).get("entities") is None
        values["data"]["entities"] = (
            earlier["data"]["entities"] if counted else recipe.data.entities
        )
    revision = None if params.get("revision") is None else str(params["revision"])
    base, values["pins"] = pins.pin_model(recipe.model, revision, earlier)
    values["base"] = base.model_dump()
    for key, text in inputs.items():
        section, name = _PINS[key.partition(".")[0]]
        unchanged = values[section][name] == earlier.get(section, {}).get(name)
        values["contents"] |= tracked.contents(text, recorded, unchanged)
    return _validate(values)


def resolve_data(params: Mapping[str, Any]) -> schema.Data:
    """Validate only the `data` section of `params`, which is enough to read a table of people."""
    given = _without_nulls({"data": params.get("data")})
    return _validate({**given, "model": "", "base": _UNPINNED, "checkpoints": {}, "views": {}}).data


@cache
def built_in() -> dict[str, dict[str, Any]]:
    """Return the `checkpoints`, `controls` and `views` that every project has, as written."""
    return YAML(typ="safe").load(BUILT_IN)


def _beside_built_in(section: str, given: Any, kind: type[Settings]) -> Any:
    """Add a user's rows to the built-in ones. One that is not whole amends its namesake."""
    if not isinstance(given, dict):
        return given
    needed = {key for key, field in kind.model_fields.items() if field.is_required()} - {"epochs"}
    whole = {name: row for name, row in given.items() if isinstance(row, dict) and needed <= {*row}}
    return _merge(built_in()[section], given) | whole


def _has_processes(compute: Any) -> bool:
    return isinstance(compute, dict) and (compute.get("processes", 1) != 1 or "launcher" in compute)


def _row(name: str, row: Any, recipe: Recipe) -> Any:
    """Spell out a row's shorthands, so that rows which mean the same have the same values."""
    if not isinstance(row, dict):
        return row
    row = {"epochs": recipe.train.epochs, **row}
    if row["epochs"] == "mixed":
        row["epochs"] = recipe.mixed_epochs
    if row.get("cohorts") == "all" and isinstance(row.get("partition"), int):
        row["cohorts"] = list(range(1, min(row["partition"], 1000) + 1))
    if row.get("repeats") is not None and isinstance(row.get("cohorts"), list):
        row["repeats"] = _repeats(name, row["repeats"], row["cohorts"])
    return row


def _repeats(name: str, given: Any, cohorts: list[Any]) -> list[Any] | None:
    """Turn one number, a list, or a mapping such as {D2: 3} into one number for each cohort."""
    if isinstance(given, Mapping):
        named = {str(key).upper().removeprefix("D"): times for key, times in given.items()}
        if len(named) < len(given) or not set(named) <= set(map(str, cohorts)):
            raise RecencyError(
                f"checkpoints.{name}.repeats: name each cohort at most once, and only those that "
                f"the row trains on, {cohorts} (got {', '.join(map(str, given))})."
            )
        given = [named.get(str(cohort), 1) for cohort in cohorts]
    listed = given if isinstance(given, list) else [given] * len(cohorts)
    return None if list(map(repr, listed)) == ["1"] * len(cohorts) else listed


def _merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if nested else value
    return merged


def _without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def _refuse_unknown(values: Any, section: type[Settings], prefix: str) -> None:
    """Refuse unknown keys. This runs before nulls are dropped, so it sees keys that are null."""
    known = [name for name in section.model_fields if name not in _DERIVED]
    for key, value in values.items() if isinstance(values, dict) else ():
        if key not in known:
            by_case = {name.lower(): name for name in known}
            close = difflib.get_close_matches(str(key).lower(), by_case, n=1)
            hint = f"Did you mean {by_case[close[0]]}?" if close else f"Use {', '.join(known)}."
            raise RecencyError(f"params.yaml: unknown key {prefix}{key}. {hint}")
        kind = section.model_fields[key].annotation
        if isinstance(kind, type) and issubclass(kind, Settings):
            _refuse_unknown(value, kind, f"{prefix}{key}.")
        elif key in ("checkpoints", "views") and isinstance(value, dict):
            for name, row in value.items():
                inner = schema.Row if key == "checkpoints" else schema.View
                _refuse_unknown(row, inner, f"{key}.{name}.")


def _validate(values: Mapping[str, Any], where: str = "params.yaml: ") -> Recipe:
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            got = "" if problem["type"] == "missing" else f" (got {problem['input']!r:.80})"
            problems.append(f"{key}: {message}{got}")
        raise RecencyError(where + "; ".join(problems)) from None
