"""The model under audit, and caches of its activations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from recency.activations.cache import Cache
from recency.activations.capture import capture
from recency.activations.positions import Frame, select
from recency.activations.store import Labels, require_room, write_store
from recency.auditing.prompts import Prompt
from recency.devices import choose_device
from recency.errors import RecencyError
from recency.models import loading
from recency.models.anatomy import blocks
from recency.models.memory import require_memory
from recency.models.runner import Runner
from recency.recipe.presets import find_preset

_BATCH = 64


@dataclass(frozen=True)
class Target:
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
        config, depth = model.config.get_text_config(), len(blocks(model))
        sequences, tokens = prompt.sequences(self.tokenizer, names), range(len(prompt.tail) + 1)
        if max(map(len, sequences)) > getattr(config, "max_position_embeddings", np.inf):
            raise RecencyError(f"The prompt is longer than {self.name} can read. Shorten it.")
        texts = ["[entity end]", *(self.tokenizer.decode([token]) for token in prompt.tail)]
        kept = select(layers, depth, "layer")
        frame = Frame(depth, kept, list(tokens), texts, [True] * len(tokens), tokens[-1])
        positions = np.array([[len(s) - len(tokens) + t for t in tokens] for s in sequences])
        require_room(path, frame, len(names), config.hidden_size)
        attributes = {"prompt": prompt.text, "model": self.name, "revision": self.revision}
        labels = Labels(frame, names, cohorts, {**attributes, "weights_hash": self.weights})
        with TemporaryDirectory(dir=path.parent) as staging:
            options: Any = {"statistics": False, "batch": _BATCH, "label": "capturing"}
            capture(Runner(model), sequences, positions, kept, Path(staging), **options)
            write_store(path, Path(staging), labels)
        return Cache.open(path)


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
    require_memory(4 * shape.parameters, choose_device(device), f"Running {name}")
    folder = loading.find_model(source, revision)
    weights, tokenizer = loading.weights_hash(folder), loading.load_tokenizer(folder)
    return Target(source, "" if local else folder.name, folder, weights, tokenizer)
