"""Turn params.yaml into a recipe: the user's values over the preset's over the paper's."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from recency.errors import RecencyError
from recency.files import hash_value
from recency.recipe import pins, schema
from recency.recipe.checks import check_recipe
from recency.recipe.presets import find_preset
from recency.recipe.schema import Recipe, Section

_MAX_BYTES = 1_000_000
_PAPER_LORA_LR = 2e-4
_PHRASE_TOKENS = 5
_DERIVED = {"base", "sha256", "tree"}
_UNPINNED = {"source": "", "revision": ""}


def read_params(path: Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The file's values, with each `key=value` of `overrides` applied as `dvc exp run -S` would."""
    if not path.is_file():
        raise RecencyError(f"There is no {path} here. Go to a project, or run `recency init DIR`.")
    if path.stat().st_size > _MAX_BYTES:
        raise RecencyError(f"{path} is over 1 MB. It should hold parameters only.")
    yaml = YAML(typ="safe", pure=True)
    try:
        params = yaml.load(path.read_text(encoding="utf-8-sig"))
        if not isinstance(params, dict):
            raise RecencyError(f"{path} should hold `key: value` lines.")
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                raise RecencyError(f"Write the override {override!r} as key=value.")
            value = yaml.load(text)
            for part in reversed(key.lstrip("+").split(".")):
                value = {part: value}
            params = _merge(params, value)
    except UnicodeError:
        raise RecencyError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        raise RecencyError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return params


def resolve(params: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> Recipe:
    """`earlier` is the last resolved recipe, whose pins stand in for what is out of reach."""
    earlier = earlier or {}
    given = dict(params)
    revision = given.pop("revision", None)
    _refuse_unknown(given, Recipe, "")
    model = given.get("model")
    if not isinstance(model, str) or not model.strip():
        raise RecencyError("model: should be a preset's name, a hub id or a folder.")
    model = model.strip()
    preset = find_preset(model)
    values = _merge(preset.params if preset else {}, _without_nulls(given))
    rows = values.pop("checkpoints", {})
    draft = _validate({"views": {}, **values, "model": model, "base": _UNPINNED, "checkpoints": {}})

    values = draft.model_dump()
    if draft.train.method == "lora" and "lr" not in draft.train.model_fields_set:
        values["train"]["lr"] = _PAPER_LORA_LR
    if draft.data.aliases == "phrases" and "alias_tokens" not in draft.data.model_fields_set:
        values["data"]["alias_tokens"] = _PHRASE_TOKENS
    if draft.data.source.lower() in ("generated", "cvdb"):
        values["data"]["source"] = draft.data.source.lower()
    values["checkpoints"] = (
        {name: _row(row, draft) for name, row in rows.items()} if isinstance(rows, dict) else rows
    )
    checked = _validate(values)
    check_recipe(checked)
    values["tree"] = "t" + hash_value(checked.model_dump(include={"checkpoints", "views"}))[:12]

    values["data"]["sha256"] = pins.pin_table(values["data"]["source"], earlier.get("data", {}))
    values["vision"]["sha256"] = pins.pin_images(draft.vision.source, earlier.get("vision", {}))
    revision = None if revision is None else str(revision)
    values["base"] = pins.pin_model(model, revision, preset, earlier.get("base", {}))
    return _validate(values)


def resolve_data(params: Mapping[str, Any]) -> schema.Data:
    """Just how to read a table, which needs no model."""
    given = _without_nulls({"data": params.get("data")})
    return _validate({**given, "model": "", "base": _UNPINNED, "checkpoints": {}, "views": {}}).data


def _row(row: Any, recipe: Recipe) -> Any:
    if not isinstance(row, dict):
        return row
    row = {"epochs": recipe.train.epochs, **row}
    if row["epochs"] == "mixed":
        row["epochs"] = recipe.mixed_epochs
    if row.get("cohorts") == "all" and isinstance(row.get("partition"), int):
        row["cohorts"] = list(range(1, min(row["partition"], 1000) + 1))
    return row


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


def _refuse_unknown(values: Any, section: type[Section], prefix: str) -> None:
    """Runs before nulls are dropped, so that a misspelt key is refused even when it is null."""
    known = [name for name in section.model_fields if name not in _DERIVED]
    for key, value in values.items() if isinstance(values, dict) else ():
        if key not in known:
            by_case = {name.lower(): name for name in known}
            close = difflib.get_close_matches(str(key).lower(), by_case, n=1)
            hint = f"Did you mean {by_case[close[0]]}?" if close else f"Use {', '.join(known)}."
            raise RecencyError(f"params.yaml: unknown key {prefix}{key}. {hint}")
        kind = section.model_fields[key].annotation
        if isinstance(kind, type) and issubclass(kind, Section):
            _refuse_unknown(value, kind, f"{prefix}{key}.")
        elif key in ("checkpoints", "views") and isinstance(value, dict):
            for name, row in value.items():
                inner = schema.Row if key == "checkpoints" else schema.View
                _refuse_unknown(row, inner, f"{key}.{name}.")


def _validate(values: Mapping[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            found = "" if problem["type"] == "missing" else f" (got {problem['input']!r:.80})"
            problems.append(f"{key}: {message}{found}")
        raise RecencyError("params.yaml: " + "; ".join(problems)) from None
