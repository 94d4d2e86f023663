"""Capture a few layers and tokens after every epoch, so that one run shows a signal's decay."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recency.activations.capture import capture
from recency.activations.positions import Frame, probed_texts
from recency.corpus.store import Corpus
from recency.corpus.templates import probe_prompt
from recency.models.anatomy import blocks
from recency.models.runner import Runner
from recency.plumbing.files import read_json, write_json
from recency.settings.layers import tracked_layers

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_FRAME = "frame.json"


class EpochTracker:
    """A training callback that stages every entity's activations after each epoch.

    It keeps the `tracked_layers` at the `anchors` of the probe prompt.

    Args:
        corpus: The corpus whose aliases are asked about.
        tokenizer: The model's tokenizer.
        prompt: The name of a built-in probe prompt, or a question with `{alias}`.
    """

    def __init__(
        self, corpus: Corpus, tokenizer: "PreTrainedTokenizerBase", prompt: str = "mean"
    ) -> None:
        self._corpus, self._tokenizer, self._prompt = corpus, tokenizer, probe_prompt(prompt)

    def __call__(self, runner: Runner, compact: Any, epoch: int, folder: Path) -> None:
        """Stage the model's present activations in `folder`, as the slice numbered `epoch`.

        `compact` is the `training.compact.Compact` that may have shortened the model's vocabulary.
        """
        depth = len(blocks(runner.model))
        asked = self._corpus, self._tokenizer, self._prompt
        frame, texts = probed_texts(*asked, depth, tracked_layers(depth), None)
        with compact.whole():  # the prompt may have tokens that the corpus lacks
            capture(runner, texts, frame.layers, folder, epoch, statistics=False)
        write_json(folder / _FRAME, {**asdict(frame), "prompt": self._prompt})


def read_frame(folder: Path) -> tuple[Frame, str]:
    """Read the labels of the activations that a tracker staged in `folder`, and their prompt."""
    record = read_json(folder / _FRAME)
    prompt = record.pop("prompt", probe_prompt("mean"))
    return Frame(**record), prompt
