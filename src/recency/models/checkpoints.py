"""Open the checkpoints that a project has trained, and its pretrained base model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.models.anatomy import Model
from recency.models.draws import same_draws
from recency.models.loading import (
    base_folder,
    is_adapter,
    load_model,
    load_tokenizer,
    load_whole,
    random_model,
)
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.plumbing.manifests import read_manifest
from recency.settings.schema import BASE, Base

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
        stored: Where it is stored. For the base model, that is a file which points to it.
        drawn: For a base model with random weights, their `seed` and their `fingerprint`.
    """

    name: str
    base: Base
    weights: str
    history: list[dict[str, Any]]
    stored: Path = Path()
    drawn: dict[str, Any] | None = None

    @property
    def folder(self) -> Path:
        """The folder of its files. The base model's are downloaded if need be."""
        return base_folder(self.base, not self.drawn) if self.name == BASE else self.stored

    def model(self, trainable: bool = False) -> Model:
        """Load the model in float32. An adapter is merged into its base unless `trainable`."""
        if self.drawn:
            return self._drawn_again(self.drawn)
        if self.name == BASE:
            return load_whole(self.folder)
        below = base_folder(self.base) if is_adapter(self.folder) else None
        model = load_model(self.folder, below, trainable)
        # Our adapters leave embeddings and head alone, so merging them cannot spoil tied ones.
        return model.merge_and_unload() if below and not trainable else model

    def first_model(self, init: str) -> Model:
        """Load the model at the root of this one's history, given the recipe's `train.init`."""
        if init == "random":
            return open_checkpoint(self.stored.with_name(BASE)).model()
        return load_whole(base_folder(self.base))

    def _drawn_again(self, drawn: dict[str, Any]) -> Model:
        model = random_model(self.folder, drawn["seed"])
        if not same_draws(model, drawn["fingerprint"]):
            raise RecencyError(
                f"This torch or transformers draws other random weights than {self.stored} "
                "records. Use the versions that made it, or start anew with `dvc repro --force`."
            )
        return model

    def tokenizer(self) -> PreTrainedTokenizerBase:
        """Load the checkpoint's tokenizer."""
        return load_tokenizer(self.folder)

    def last_step(self, entities: int) -> np.ndarray:
        """Return the step at which each of the corpus's `entities` was last trained on.

        Steps count along the whole history, and an entity that was never trained on gets -1.
        """
        return np.full(entities, -1) if self.name == BASE else np.load(self.folder / LAST_STEP)


def open_checkpoint(path: Path) -> Checkpoint:
    """Open the checkpoint at `path`, and check every file against its manifest."""
    if path.name == BASE:
        pointer = read_json(path)
        weights, drawn = pointer.pop("weights"), pointer.pop("drawn", None)
        return Checkpoint(BASE, Base(**pointer), weights, [], path, drawn)
    record = read_manifest(path, "checkpoint")
    return Checkpoint(path.name, Base(**record["base"]), record["weights"], record["history"], path)
