"""Find and load a model under audit, which may be a folder, a hub id or one in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from recency.activations.live import bare
from recency.models import loading
from recency.models.anatomy import evaluating
from recency.models.checks import context_length, context_of, require_causal
from recency.models.memory import require_memory
from recency.models.processes import ProcessGroup
from recency.plumbing.devices import choose_device
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.recording.weights import Fingerprint, fingerprint
from recency.settings.presets import find_preset

if TYPE_CHECKING:
    from peft import PeftModel

Model: TypeAlias = "PreTrainedModel | PeftModel"
ModelLike = str | os.PathLike[str] | torch.nn.Module
Dtype = str | torch.dtype
DeviceMap = str | dict[str, int | str] | None
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Loading:
    """How to load and run models that are on disk. A model in memory stays as and where it is.

    Attributes:
        device: "auto", "cpu" or "cuda".
        dtype: The weights' type, which becomes its name, such as "float32".
        device_map: How transformers should spread a model over devices, instead of `device`.
        adapter_base: The model under an adapter, instead of the one that the adapter names.
        batch_size: The number of items in one forward pass; by default it follows their length.
        group: The processes that share the items.
    """

    device: str = "auto"
    dtype: Dtype = "float32"
    device_map: DeviceMap = None
    adapter_base: str | os.PathLike[str] | None = None
    batch_size: int | None = None
    group: ProcessGroup = ProcessGroup(torch.device("cpu"))

    def __post_init__(self) -> None:
        name = str(self.dtype).removeprefix("torch.").lower()
        object.__setattr__(self, "dtype", _ALIASES.get(name, name))
        if self.dtype not in _DTYPES:
            raise RecencyError(f"The dtype should be one of {', '.join(_DTYPES)}.")
        if self.batch_size is not None and self.batch_size < 1:
            raise RecencyError("The batch size should be 1 or more.")
        if self.device_map and self.group.size > 1:
            raise RecencyError(
                "--device-map spreads one model over the GPUs, so it needs a single process."
            )


@dataclass(frozen=True)
class Target:
    """A model that has been found, and can be loaded.

    Attributes:
        name: What reports call it.
        revision: Its commit on the hub, or "".
        source: Its folder, or the model itself if that is in memory.
        weights: A hash of its weights' files, or "" for a model in memory.
        tokenizer: The tokenizer to use with it.
        how: How to load and run it.
        base: The folder of the model under it, if it is an adapter.
    """

    name: str
    revision: str
    source: Path | torch.nn.Module
    weights: str
    tokenizer: PreTrainedTokenizerBase
    how: Loading
    base: Path | None = None

    @contextmanager
    def loaded(self) -> Iterator[Model]:
        """Yield the model in evaluation mode. A model in memory is afterwards as it was."""
        model, how = self.source, self.how
        if isinstance(model, Path):
            model = loading.load_model(
                model, self.base, False, _DTYPES[str(how.dtype)], how.device_map
            )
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
    def context(self) -> int | None:
        """The most tokens that it reads at once, if it has a limit. This does not load it."""
        if not isinstance(folder := self.source, Path):
            return context_length(folder)
        adapter = read_json(folder / loading.ADAPTER_CONFIG) if self.base else {}
        config = loading.read_config(self.base or folder)
        return context_of(config, adapter.get("num_virtual_tokens") or 0)

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        """A sample of its weights, as the record of a run has them. Taking it loads the model."""
        with self.loaded() as model:
            return fingerprint(model)


def find_target(
    model: ModelLike,
    revision: str | None,
    how: Loading,
    tokenizer: PreTrainedTokenizerBase | str | os.PathLike[str] | None = None,
    spare: PreTrainedTokenizerBase | None = None,
) -> Target:
    """Locate a model, downloading it if need be, and check that it fits in memory.

    Args:
        model: A folder, a PEFT adapter, a hub id, a preset's name or a model in memory.
        revision: The revision of a hub id.
        how: How it will be loaded.
        tokenizer: A tokenizer, loaded or named, that replaces the model's own.
        spare: A tokenizer that stands in if the model has none, or one with the same tokens.
    """
    own: Any = tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        own = loading.load_tokenizer(_find(os.fspath(tokenizer), None, False)[1])
    if isinstance(model, torch.nn.Module):
        return _live(bare(model), how, own or spare)
    name, local = os.fspath(model), Path(model).expanduser().is_dir()
    if local and revision:
        raise RecencyError(f"{name} is a folder, which has no revisions. Leave out the revision.")
    folder, base = _find(name, revision, False)[1], None
    if loading.is_adapter(folder):
        _require_one_adapter(folder)
        named = how.adapter_base
        base = _find(os.fspath(named), None, True)[1] if named else loading.adapter_base(folder)
    if not how.device_map and (base or folder).joinpath("config.json").is_file():
        size = _DTYPES[str(how.dtype)].itemsize * loading.read_shape(base or folder).parameters
        smaller = "add --dtype bfloat16 or --device-map auto, "
        require_memory(size, choose_device(how.device), f"Running {name}", smaller)
    name, folder = _find(name, revision, True)
    weights = loading.weights_hash(folder, base)
    try:
        own = own or loading.load_tokenizer(folder, base)
    except RecencyError:
        if (own := spare) is None:
            raise
    if spare and own.get_vocab() == spare.get_vocab():
        own = spare  # Many checkpoints then need the memory of one.
    return Target(name, "" if local else folder.name, folder, weights, own, how, base)


def _require_one_adapter(folder: Path) -> None:
    """PEFT saves further adapters in subfolders. Of those, only TRL's `ref` is never active."""
    names = {path.parent.name for path in folder.glob(f"*/{loading.ADAPTER_CONFIG}")} - {"ref"}
    if others := sorted(name for name in names if not name.startswith("checkpoint-")):
        raise RecencyError(
            f"{folder} also holds the adapter {', '.join(others)}, and does not say which were "
            "active. Merge the active ones and audit that model, or pass it loaded from Python. To "
            "audit one alone, name its folder and move the others out of that."
        )


def _find(name: str, revision: str | None, weights: bool) -> tuple[str, Path]:
    if not Path(name).expanduser().is_dir() and (preset := find_preset(name)):
        name, revision = preset.names[1], revision or preset.revision
    return name, loading.find_model(name, revision, weights)


def _live(model: Model, how: Loading, tokenizer: PreTrainedTokenizerBase | None) -> Target:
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
