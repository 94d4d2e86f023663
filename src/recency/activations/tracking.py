"""Capture a few layers and tokens during training, so that one run shows a signal come or go."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from recency.activations.capture import capture
from recency.activations.positions import Frame, probed_texts
from recency.activations.store import Labelled
from recency.corpus.store import Corpus
from recency.corpus.templates import probe_prompt
from recency.models.anatomy import blocks
from recency.models.precision import autocast
from recency.models.runner import Runner
from recency.models.scoring import score
from recency.plumbing.files import read_json, replacing, write_json
from recency.settings.layers import tracked_layers
from recency.settings.schema import Capture

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_FRAME = "frame.json"
_SCORES = ("alias_loss", "fact_loss", "recalled")


@dataclass(frozen=True)
class Tracker:
    """A training callback that stages the `tracked_layers` at the `anchors` of the probe prompt.

    Attributes:
        corpus: The corpus whose aliases are asked about.
        tokenizer: The model's tokenizer.
        capture: The recipe's settings, of which the prompt and the site count.
        scores: Whether to keep logit statistics and each entity's losses too.
        precision: The setting `train.precision`. The losses are taken in it, as the curves' are.
    """

    corpus: Corpus
    tokenizer: "PreTrainedTokenizerBase"
    capture: Capture = Capture()
    scores: bool = False
    precision: str = "float32"

    def __call__(self, runner: Runner, compact: Any, index: int, folder: Path) -> None:
        """Stage the model's present activations in `folder`, as the slice numbered `index`.

        `compact` is the `training.compact.Compact` that may have shortened the model's vocabulary.
        """
        depth, prompt = len(blocks(runner.model)), probe_prompt(self.capture.prompt)
        asked = self.corpus, self.tokenizer, prompt
        frame, texts = probed_texts(*asked, depth, tracked_layers(depth), None)
        options: Any = {"site": self.capture.site, "statistics": self.scores}
        with compact.whole():  # the prompt may have tokens that the corpus lacks
            capture(runner, texts, frame.layers, folder, index, **options)
            if self.scores:
                with replacing(folder / f"{index}.scores.npy") as draft:
                    np.save(draft, self._score(runner, prompt))
        write_json(folder / _FRAME, {**asdict(frame), "prompt": prompt})

    def _score(self, runner: Runner, prompt: str) -> np.ndarray:
        """Score each entity's alias in the prompt, and the answer to its first trained question."""
        facts = self.corpus.first_fact(self.tokenizer)
        aliases = [example.alias_as_answer() for example in self.corpus.ask(self.tokenizer, prompt)]
        with autocast(runner.device, self.precision):
            alias, fact = (score(runner, some, answer_only=True) for some in (aliases, facts))
        return np.stack([alias.loss / alias.tokens, fact.loss, fact.recalled]).astype(np.float32)


def read_frame(folder: Path) -> tuple[Frame, str]:
    """Read the labels of the activations that a tracker staged in `folder`, and their prompt."""
    record = read_json(folder / _FRAME)
    prompt = record.pop("prompt", probe_prompt("mean"))
    return Frame(**record), prompt


def read_scores(folder: Path, points: int) -> Labelled:
    """Read the losses that a tracker kept at so many `points`, as coordinates of a cache."""
    scores = np.stack([np.load(folder / f"{index}.scores.npy") for index in range(points)], -1)
    return {name: (("entity", "epoch"), part) for name, part in zip(_SCORES, scores, strict=True)}
