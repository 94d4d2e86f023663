"""The checkpoints of a project's tree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recency.models.loading import base_folder, is_adapter, load_model, load_tokenizer
from recency.plumbing import layout
from recency.plumbing.files import read_json, read_manifest
from recency.recipe.schema import BASE, Base

LAST_STEP = "last_step.npy"
TRACKED = "tracked"


@dataclass(frozen=True)
class Checkpoint:
    """One node of the tree, with the hash of its `weights`."""

    name: str
    base: Base
    weights: str
    history: list[dict[str, Any]]  # the rows that led here, oldest first, with their steps

    @property
    def folder(self) -> Path:
        """Its files; the base model's are downloaded if need be."""
        return base_folder(self.base) if self.name == BASE else layout.MODELS / self.name

    def model(self, trainable: bool = False) -> Any:
        """Load it in float32. An adapter stays apart from its base only if `trainable`."""
        below = base_folder(self.base) if is_adapter(self.folder) else None
        model = load_model(self.folder, below, trainable)
        # Our adapters leave embeddings and head alone, so merging them cannot spoil tied ones.
        return model.merge_and_unload() if below and not trainable else model

    def tokenizer(self) -> Any:
        """Load its tokenizer."""
        return load_tokenizer(self.folder)

    def last_step(self, entities: int) -> np.ndarray:
        """The step, along the whole history, that last trained on each entity; -1 for none."""
        return np.full(entities, -1) if self.name == BASE else np.load(self.folder / LAST_STEP)


def open_checkpoint(name: str) -> Checkpoint:
    """Checks every file against the checkpoint's manifest."""
    if name == BASE:
        pointer = read_json(layout.MODELS / BASE)
        weights = pointer.pop("weights")
        return Checkpoint(name, Base(**pointer), weights, [])
    record = read_manifest(layout.MODELS / name, "checkpoint")
    return Checkpoint(name, Base(**record["base"]), record["weights"], record["history"])
