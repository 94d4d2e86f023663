"""A few columns after every epoch, so that one run shows a signal's decay."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from recency.activations.capture import capture
from recency.activations.positions import anchors, fixed_layer, prompt_frame
from recency.corpus.encoding import encode
from recency.corpus.store import Corpus
from recency.corpus.templates import PROMPTS
from recency.files import write_json
from recency.models.anatomy import blocks
from recency.models.runner import Runner

PROMPT = PROMPTS["mean"]
FRAME = "frame.json"


class EpochTracker:
    def __init__(self, corpus: Corpus, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._prompts = encode(tokenizer, PROMPT, corpus.entities["alias"].tolist())

    def __call__(self, runner: Runner, compact: Any, epoch: int, folder: Path) -> None:
        depth = len(blocks(runner.model))
        layers = [*np.linspace(0, depth - 1, 4).round().astype(int).tolist(), fixed_layer(depth)]
        tokens = anchors(self._prompts[0])
        frame, positions = prompt_frame(self._tokenizer, self._prompts, depth, layers, tokens)
        sequences = [prompt.tokens for prompt in compact.translate(self._prompts)]
        capture(runner, sequences, positions, frame.layers, folder, epoch, statistics=False)
        write_json(folder / FRAME, asdict(frame))
