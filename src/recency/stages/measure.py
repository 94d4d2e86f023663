"""Checkpoints -> measurements/<kind>__<checkpoints>.npz."""

import gc
from functools import partial
from importlib import import_module

from recency.corpus.encoding import encode
from recency.corpus.store import load_corpus
from recency.corpus.templates import probe_prompt
from recency.measurements.arrays import save_arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.checkpoints import Checkpoint, open_checkpoint
from recency.models.runner import Runner
from recency.plumbing import layout
from recency.plumbing.devices import choose_device
from recency.recipe.schema import load_recipe


def run(kind: str, *checkpoints: str) -> None:
    """Take the measurement `recency.measurements.<kind>`."""
    recipe, corpus = load_recipe(), load_corpus(layout.CORPUS)
    device, prompt = choose_device(recipe.compute.device), probe_prompt(recipe.capture.prompt)

    loaded: dict[str, Runner] = {}

    def runner(checkpoint: Checkpoint, vocabulary: list[int] | None) -> Runner:
        if checkpoint.name not in loaded:
            loaded.clear()  # one model at a time
            gc.collect()
            loaded[checkpoint.name] = Runner(checkpoint.model().to(device), vocabulary)
        return loaded[checkpoint.name]

    def load(name: str) -> LoadedCheckpoint:
        checkpoint, vocabulary = open_checkpoint(name), corpus.softmax_tokens(recipe.train.softmax)
        tokenizer = checkpoint.tokenizer()
        if vocabulary:  # the user's own prompt may have other tokens
            asked = encode(tokenizer, prompt, corpus.aliases([0]))[0].tokens
            vocabulary = sorted({*vocabulary, *asked})
        return LoadedCheckpoint(partial(runner, checkpoint, vocabulary), tokenizer, corpus, prompt)

    arrays = import_module(f"recency.measurements.{kind}").measure(
        *map(load, checkpoints), recipe.seed
    )
    save_arrays(arrays, layout.measurement_path(kind, *checkpoints))
