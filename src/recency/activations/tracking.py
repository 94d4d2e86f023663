"""A few columns after every epoch, so that one run shows a signal's decay."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from recency.activations.capture import capture
from recency.activations.positions import Frame, anchors, prompt_frame
from recency.corpus.encoding import encode
from recency.corpus.store import Corpus
from recency.corpus.templates import probe_prompt
from recency.models.anatomy import blocks
from recency.models.runner import Runner
from recency.plumbing.files import read_json, write_json
from recency.recipe.layers import tracked_layers

_FRAME = "frame.json"


class EpochTracker:
    """Called after each epoch, it stages `prompt`'s columns at `tracked_layers`."""

    def __init__(self, corpus: Corpus, tokenizer: Any, prompt: str = "mean") -> None:
        self._tokenizer, self._prompt = tokenizer, probe_prompt(prompt)
        self._prompts = encode(tokenizer, self._prompt, corpus.entities["alias"].tolist())

    def __call__(self, runner: Runner, compact: Any, epoch: int, folder: Path) -> None:
        """Stage the columns of `epoch` in `folder`."""
        depth = len(blocks(runner.model))
        layers, tokens = tracked_layers(depth), anchors(self._prompts[0])
        frame, positions = prompt_frame(self._tokenizer, self._prompts, depth, layers, tokens)
        sequences = [prompt.tokens for prompt in self._prompts]
        with compact.whole():  # the prompt may have tokens that the corpus lacks
            capture(runner, sequences, positions, frame.layers, folder, epoch, statistics=False)
        write_json(folder / _FRAME, {**asdict(frame), "prompt": self._prompt})


def read_frame(folder: Path) -> tuple[Frame, str]:
    """The labels of the columns in `folder`, and their prompt."""
    record = read_json(folder / _FRAME)
    prompt = record.pop("prompt", probe_prompt("mean"))
    return Frame(**record), prompt
