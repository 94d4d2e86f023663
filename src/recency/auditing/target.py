"""The model under audit, and caches of its activations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recency.activations.cache import Cache
from recency.activations.live import cache_names
from recency.activations.prompts import Prompt
from recency.devices import choose_device
from recency.errors import RecencyError
from recency.models import loading
from recency.models.memory import require_memory
from recency.recipe.presets import find_preset


@dataclass(frozen=True)
class Target:
    """A model's files, with the hash of its `weights`. It is loaded only while in use."""

    name: str
    revision: str
    folder: Path
    weights: str
    tokenizer: Any

    def cache(
        self,
        path: Path,
        prompt: Prompt,
        names: Sequence[str],
        cohorts: Sequence[str],
        layers: Sequence[int] | str,
        device: str,
    ) -> Cache:
        """Token 0 is each name's last, and the others follow it."""
        model = loading.load_model(self.folder).to(choose_device(device))
        about = {"model": self.name, "revision": self.revision, "weights_hash": self.weights}
        return cache_names(model, self.tokenizer, path, prompt, names, cohorts, layers, about)


def find_target(model: str | os.PathLike[str], revision: str | None, device: str) -> Target:
    """`model` is a folder, a PEFT adapter, a hub id or a preset's name."""
    name = source = os.fspath(model)
    local = Path(name).expanduser().is_dir()
    if local and revision:
        raise RecencyError(f"{name} is a folder, which has no revisions. Leave out the revision.")
    if not local and (preset := find_preset(name)):
        source, revision = preset.names[1], revision or preset.revision
    folder = loading.find_model(source, revision, weights=False)
    shape = loading.read_shape(
        loading.adapter_base(folder) if loading.is_adapter(folder) else folder
    )
    require_memory(4 * shape.parameters, choose_device(device), f"Running {name}", "")
    folder = loading.find_model(source, revision)
    weights, tokenizer = loading.weights_hash(folder), loading.load_tokenizer(folder)
    return Target(source, "" if local else folder.name, folder, weights, tokenizer)
