"""Measure live checkpoints, and write measurements/<kind>__<checkpoints>.npz."""

import gc
from functools import partial
from importlib import import_module
from typing import Any, cast

from recency.corpus.schedule import count_exposures
from recency.corpus.store import load_corpus
from recency.corpus.templates import probe_prompt
from recency.evidence.declarations import Measurement
from recency.measurements.arrays import save_arrays
from recency.measurements.loaded import LoadedCheckpoint, as_arrays
from recency.models.checkpoints import Checkpoint, open_checkpoint
from recency.models.runner import Runner
from recency.pipeline import chain, layout
from recency.pipeline.graph import Graph
from recency.pipeline.recipe.catalogue import blamed, load_study, split_kind
from recency.plumbing.devices import announce, choose_device


def run(kind: str, *checkpoints: str) -> None:
    """Take the measurement `recency.measurements.<kind>`, or one that a study declares."""
    with chain.making(Graph.measurement, kind, *checkpoints, study=split_kind(kind)[0]) as job:
        _measure(kind, checkpoints, job)


def _measure(kind: str, checkpoints: tuple[str, ...], job: chain.Making) -> None:
    recipe, corpus = job.graph.recipe, load_corpus(layout.CORPUS)
    device, prompt = choose_device(recipe.compute.device), probe_prompt(recipe.capture.prompt)
    announce(f"Measuring {kind} of {', '.join(checkpoints)}", device)
    loaded: dict[str, Runner] = {}

    def runner(checkpoint: Checkpoint, vocabulary: list[int] | None) -> Runner:
        if checkpoint.name not in loaded:
            loaded.clear()  # one model at a time
            gc.collect()
            loaded[checkpoint.name] = Runner(checkpoint.model().to(device), vocabulary)
        return loaded[checkpoint.name]

    def load(name: str) -> LoadedCheckpoint:
        checkpoint, vocabulary = (
            open_checkpoint(layout.MODELS / name),
            corpus.softmax_tokens(recipe.train.softmax),
        )
        tokenizer = checkpoint.tokenizer()
        if vocabulary:  # the user's own prompt may have other tokens
            asked = (token for example in corpus.ask(tokenizer, prompt) for token in example.tokens)
            vocabulary = sorted({*vocabulary, *asked})
        exposures = partial(count_exposures, corpus, checkpoint.history, recipe.train, recipe.seed)
        load_runner = partial(runner, checkpoint, vocabulary)
        return LoadedCheckpoint(
            load_runner, tokenizer, corpus, prompt, exposures, recipe.train.precision
        )

    models, (study, key) = list(map(load, checkpoints)), split_kind(kind)
    measure: Any = (
        cast(Measurement, load_study(study, recipe).needs[key]).kind
        if study
        else import_module(f"recency.measurements.{kind}").measure
    )
    with blamed(study):
        arrays = as_arrays(measure(*models, recipe.seed))
        save_arrays(arrays, layout.measurement_path(kind, *checkpoints), job.origin)
