"""Checkpoints -> measurements/<name>.npz."""

from importlib import import_module

from recency import layout
from recency.corpus.store import load_corpus
from recency.devices import choose_device
from recency.measurements.arrays import save_arrays
from recency.measurements.subject import Subject
from recency.models.checkpoints import open_checkpoint
from recency.models.runner import Runner
from recency.recipe.schema import load_recipe


def run(name: str, *checkpoints: str) -> None:
    recipe, corpus = load_recipe(), load_corpus(layout.CORPUS)
    device = choose_device(recipe.compute.device)
    vocabulary = corpus.softmax_tokens(recipe.train.softmax)
    subjects = [
        Subject(Runner(checkpoint.model().to(device), vocabulary), checkpoint.tokenizer(), corpus)
        for checkpoint in map(open_checkpoint, checkpoints)
    ]
    arrays = import_module(f"recency.measurements.{name}").measure(*subjects, recipe.seed)
    save_arrays(arrays, layout.MEASUREMENTS / f"{name}.npz")
