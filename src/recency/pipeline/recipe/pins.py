"""Tie a recipe to the exact content of what it names outside itself."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from recency.plumbing.errors import RecencyError, unreachable
from recency.plumbing.files import locate, read_json
from recency.plumbing.hashing import hash_file, hash_value, text_hash
from recency.settings.presets import find_preset, presets
from recency.settings.schema import Base, Data

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt", ".jinja", ".py")
_TEXT = (".json", ".txt", ".jinja", ".py", ".csv", ".tsv")
_DOCUMENTS = (".jsonl", ".ndjson")


def pin_model(
    model: str, revision: str | None, earlier: Mapping[str, Any]
) -> tuple[Base, dict[str, str]]:
    """Tie `model`, a preset's name, a hub id or a folder, to a commit or to a hash of its files.

    Args:
        model: The value of `model` in params.yaml.
        revision: A branch, tag or commit on the hub, or None for the preset's or the latest.
        earlier: The last recipe.json. Its commits are kept, and its hash stands in for a folder
            that someone who has only the caches lacks.

    Returns:
        The base model, and the commit of every hub id and revision that has been asked for.
    """
    last, commits = earlier.get("base", {}), dict(earlier.get("pins", {}))
    preset, folder = find_preset(model), locate(model)
    if not preset and folder.is_dir():
        if revision:
            raise RecencyError(f"{model} is a folder, which has no revisions. Set revision: null.")
        return Base(source=model, revision=_model_hash(model, last), local=True), commits
    if not preset and last.get("source") == model and last.get("local"):
        return Base(**last), commits
    if not preset and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        names = ", ".join(preset.names[0] for preset in presets())
        raise RecencyError(
            f"model: {model!r} is not a preset ({names}), a hub id (owner/name) or a folder."
        )
    source = preset.names[1] if preset else model
    if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
        return Base(source=source, revision=revision), commits
    if preset and not revision:
        return Base(source=source, revision=preset.revision), commits
    if (key := f"{source}@{revision}" if revision else source) not in commits:
        commits[key] = _commit(source, revision)
    return Base(source=source, revision=commits[key]), commits


def _model_hash(model: str, last: Mapping[str, Any]) -> str:
    """Hash a model's folder. An adapter's hash covers the model under it, as that is today."""
    folder = locate(model)
    files = [path for path in folder.iterdir() if path.suffix in _MODEL_FILES]
    digest = _folder_hash(folder, files, last.get("revision"))
    if (folder / "adapter_config.json").is_file():
        config = read_json(folder / "adapter_config.json")
        under = str(config.get("base_model_name_or_path") or model)
        if not locate(under).is_dir() and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", under):
            return hash_value([digest, _commit(under, config.get("revision"))])
        if not locate(under).is_dir() or locate(under).samefile(folder):
            raise RecencyError(
                f"{model} is an adapter, and its base model is not here. Name that, as a hub id or "
                "a folder, under base_model_name_or_path in its adapter_config.json."
            )
        return hash_value([digest, _model_hash(under, {})])
    if not (folder / "config.json").is_file():
        raise RecencyError(f"{model} has no config.json. Name a `save_pretrained` folder.")
    return digest


def _commit(model: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json", revision=revision)).parent.name
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise unreachable(model, error) from None


def _content_hash(path: Path) -> str:
    return text_hash(path) if path.suffix.lower() in _TEXT else hash_file(path)


def _folder_hash(folder: Path, files: Iterable[Path], earlier: str | None) -> str:
    names = {path.relative_to(folder).as_posix(): path for path in files if path.is_file()}
    hashes = {name: _content_hash(path) for name, path in names.items()}
    # A project's earlier hash may be of the text files' raw bytes, line ends included. If those are
    # unchanged it is kept, because a new hash would make every checkpoint train again.
    texts = {name: hash_file(path) for name, path in names.items() if path.suffix.lower() in _TEXT}
    return earlier if earlier and earlier == hash_value(hashes | texts) else hash_value(hashes)


def pin_table(data: Data, earlier: Mapping[str, Any]) -> str | None:
    """Hash the table of people or of documents, if any. `earlier` is the last recipe's `data`."""
    source = data.documents or data.source
    if not data.documents and source in ("generated", "cvdb"):
        return None

    def digest(path: Path) -> str:
        if data.documents and path.suffix.lower() in _DOCUMENTS:
            return text_hash(path)
        now, last = _content_hash(path), earlier.get("sha256")
        return last if last and last != now and last == hash_file(path) else now

    problem = f"data.source: {source!r} is not generated, cvdb or the path of a table."
    if data.documents:
        problem = f"data.documents: there is no file {source!r}."
        earlier = {**earlier, "source": earlier.get("documents")}
    return _pin(source, earlier, Path.is_file, digest, problem)


def pin_images(source: str, earlier: Mapping[str, Any]) -> str | None:
    """Hash the folder that `vision.source` names, if any. `earlier` is the last `vision`."""
    if source == "glyphs":
        return None

    def digest(folder: Path) -> str:
        return _folder_hash(folder, folder.rglob("*"), earlier.get("sha256"))

    problem = f"vision.source: {source!r} is not glyphs or the path of a folder."
    return _pin(source, earlier, Path.is_dir, digest, problem)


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
