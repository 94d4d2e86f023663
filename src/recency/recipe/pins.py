"""Tie a recipe to the exact content of what it names outside itself."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from recency.errors import RecencyError, first_line
from recency.files import hash_file, hash_files, hash_value
from recency.layout import locate
from recency.recipe.presets import Preset, presets
from recency.recipe.schema import Base

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt", ".jinja", ".py")


def pin_model(
    model: str, revision: str | None, preset: Preset | None, earlier: Mapping[str, Any]
) -> Base:
    """`earlier` is the last pin: it serves someone who has the caches and not the folder."""
    if preset:
        return Base(source=preset.names[1], revision=_commit(preset.names[1], revision, preset))
    folder = locate(model)
    if folder.is_dir():
        if revision:
            raise RecencyError(f"{model} is a folder, which has no revisions. Set revision: null.")
        if not (folder / "config.json").is_file():
            raise RecencyError(f"{model} has no config.json. Name a `save_pretrained` folder.")
        files = (path for path in folder.iterdir() if path.suffix in _MODEL_FILES)
        return Base(source=model, revision=hash_value(hash_files(folder, files)), local=True)
    if earlier.get("source") == model and earlier.get("local"):
        return Base(**earlier)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        names = ", ".join(preset.names[0] for preset in presets())
        raise RecencyError(
            f"model: {model!r} is not a preset ({names}), a hub id (owner/name) or a folder."
        )
    return Base(source=model, revision=_commit(model, revision, None))


def _commit(model: str, revision: str | None, preset: Preset | None) -> str:
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        return revision
    if preset and not revision:
        return preset.revision
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json", revision=revision)).parent.name
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise unreachable(model, error) from None


def unreachable(model: str, error: BaseException) -> RecencyError:
    return RecencyError(
        f"Cannot get the model {model}: {first_line(error)}\nCheck its name, its revision and your "
        f"network. If it is gated or private, ask for access at https://huggingface.co/{model} and "
        "run `hf auth login`. A folder works too."
    )


def pin_table(source: str, earlier: Mapping[str, Any]) -> str | None:
    if source in ("generated", "cvdb"):
        return None
    problem = f"data.source: {source!r} is not generated, cvdb or the path of a table."
    return _pin(source, earlier, Path.is_file, hash_file, problem)


def pin_images(source: str, earlier: Mapping[str, Any]) -> str | None:
    if source == "glyphs":
        return None
    problem = f"vision.source: {source!r} is not glyphs or the path of a folder."
    return _pin(
        source, earlier, Path.is_dir, lambda at: hash_value(hash_files(at, at.rglob("*"))), problem
    )


def _pin(
    source: str,
    earlier: Mapping[str, Any],
    present: Callable[[Path], bool],
    digest: Callable[[Path], str],
    problem: str,
) -> str:
    if present(locate(source)):
        return digest(locate(source))
    if earlier.get("source") == source:
        return earlier["sha256"]
    raise RecencyError(problem)
