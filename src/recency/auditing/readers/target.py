"""A model under audit: a folder, a hub id or one in memory, and how to run it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from recency.activations.live import bare
from recency.auditing.inputs.items import Steps
from recency.models import loading
from recency.models.anatomy import evaluating
from recency.models.checks import require_causal
from recency.models.memory import require_memory
from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.recipe.presets import find_preset

ModelLike = str | os.PathLike[str] | torch.nn.Module
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Loading:
    """How to load and run models that are on disk. One in memory stays as and where it is."""

    device: str = "auto"
    dtype: Any = "float32"
    device_map: Any = None
    adapter_base: str | os.PathLike[str] | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        name = str(self.dtype).removeprefix("torch.").lower()
        object.__setattr__(self, "dtype", _ALIASES.get(name, name))
        if self.dtype not in _DTYPES:
            raise RecencyError(f"The dtype should be one of {', '.join(_DTYPES)}.")
        if self.batch_size is not None and self.batch_size < 1:
            raise RecencyError("The batch size should be 1 or more.")


@dataclass(frozen=True)
class Target:
    """One model. `source` is its folder, or the model itself, whose `weights` have no hash."""

    name: str
    revision: str
    source: Path | torch.nn.Module
    weights: str
    tokenizer: Any
    how: Loading
    base: Path | None = None  # of an adapter

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """The model in evaluation mode. One in memory is afterwards as it was."""
        model, how = self.source, self.how
        if isinstance(model, Path):
            model = loading.load_model(model, self.base, False, _DTYPES[how.dtype], how.device_map)
            model = model if how.device_map else model.to(choose_device(how.device))
        try:
            with evaluating(model), torch.no_grad():
                yield model
        except torch.OutOfMemoryError:
            raise RecencyError(
                "The GPU ran out of memory. Lower --batch-size, or add --dtype bfloat16 or "
                "--device-map auto."
            ) from None

    @property
    def steps(self) -> Steps | None:
        """None unless it is a Trainer's checkpoint."""
        path = self.source / "trainer_state.json" if isinstance(self.source, Path) else None
        state = read_json(path) if path and path.is_file() else {}
        taken = state.get("global_step")
        return None if taken is None else Steps(taken, state.get("max_steps", 0))


def find_target(
    model: ModelLike, revision: str | None, how: Loading, tokenizer: Any = None, spare: Any = None
) -> Target:
    """`model` is a folder, a PEFT adapter, a hub id, a preset's name or a model in memory.

    `tokenizer`, loaded or named, replaces the model's own; `spare` stands in if it has none.
    """
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = loading.load_tokenizer(_find(os.fspath(tokenizer), None, False)[1])
    if isinstance(model, torch.nn.Module):
        return _live(bare(model), how, tokenizer or spare)
    name, local = os.fspath(model), Path(model).expanduser().is_dir()
    if local and revision:
        raise RecencyError(f"{name} is a folder, which has no revisions. Leave out the revision.")
    folder, base = _find(name, revision, False)[1], None
    if loading.is_adapter(folder):
        named = how.adapter_base
        base = _find(os.fspath(named), None, True)[1] if named else loading.adapter_base(folder)
    if not how.device_map and (base or folder).joinpath("config.json").is_file():
        size = _DTYPES[how.dtype].itemsize * loading.read_shape(base or folder).parameters
        smaller = "add --dtype bfloat16 or --device-map auto, "
        require_memory(size, choose_device(how.device), f"Running {name}", smaller)
    name, folder = _find(name, revision, True)
    weights = loading.weights_hash(folder, base)
    try:
        tokenizer = tokenizer or loading.load_tokenizer(folder, base)
    except RecencyError:
        if (tokenizer := spare) is None:
            raise
    return Target(name, "" if local else folder.name, folder, weights, tokenizer, how, base)


def _find(name: str, revision: str | None, weights: bool) -> tuple[str, Path]:
    if not Path(name).expanduser().is_dir() and (preset := find_preset(name)):
        name, revision = preset.names[1], revision or preset.revision
    return name, loading.find_model(name, revision, weights)


def _live(model: Any, how: Loading, tokenizer: Any) -> Target:
    name = getattr(model, "name_or_path", "")
    with evaluating(model):
        require_causal(model, name or type(model).__name__)
    if tokenizer is None and name:
        with suppress(RecencyError):
            tokenizer = loading.load_tokenizer(_find(name, None, False)[1])
    if not getattr(tokenizer, "is_fast", False):
        raise RecencyError("Pass this model's fast tokenizer too, as tokenizer=.")
    if model.dtype in _DTYPES.values():
        how = replace(how, dtype=model.dtype)
    return Target(f"{name or type(model).__name__} (in memory)", "", model, "", tokenizer, how)
