"""Open the checkpoints that a project has trained, and its pretrained base model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.models.anatomy import Model
from recency.models.loading import base_folder, is_adapter, load_model, load_tokenizer
from recency.plumbing import layout
from recency.plumbing.files import read_json, read_manifest
from recency.recipe.schema import BASE, Base

LAST_STEP = "last_step.npy"
TRACKED = "tracked"


@dataclass(frozen=True)
class Checkpoint:
    """One node of the checkpoint tree, whose weights are loaded only on request.

    Attributes:
        name: Its row in the recipe, or `base` for the pretrained model.
        base: The pretrained model at the root of its history.
        weights: The hash of its weights.
        history: The rows that led here, oldest first, each with its number of `steps`.
    """

    name: str
    base: Base
    weights: str
    history: list[dict[str, Any]]

    @property
    def folder(self) -> Path:
        """The folder of its files. The base model's are downloaded if need be."""
        return base_folder(self.base) if self.name == BASE else layout.MODELS / self.name

    def model(self, trainable: bool = False) -> Model:
        """Load the model in float32. An adapter is merged into its base unless `trainable`."""
        below = base_folder(self.base) if is_adapter(self.folder) else None
        model = load_model(self.folder, below, trainable)
        # Our adapters leave embeddings and head alone, so merging them cannot spoil tied ones.
        return model.merge_and_unload() if below and not trainable else model

    def tokenizer(self) -> PreTrainedTokenizerBase:
        """Load the checkpoint's tokenizer."""
        return load_tokenizer(self.folder)

    def last_step(self, entities: int) -> np.ndarray:
        """Return the step at which each of the corpus's `entities` was last trained on.

        Steps count along the whole history, and an entity that was never trained on gets -1.
        """
        return np.full(entities, -1) if self.name == BASE else np.load(self.folder / LAST_STEP)


def open_checkpoint(name: str) -> Checkpoint:
    """Open the project's checkpoint `name`, and check every file against its manifest."""
    if name == BASE:
        pointer = read_json(layout.MODELS / BASE)
        weights = pointer.pop("weights")
        return Checkpoint(name, Base(**pointer), weights, [])
    record = read_manifest(layout.MODELS / name, "checkpoint")
    return Checkpoint(name, Base(**record["base"]), record["weights"], record["history"])
