"""Tiny models, really trained on documents about ships, in turn or all together."""

import copy

import numpy as np
import pandas as pd
import torch
from support import toys

from recency.corpus import aliases
from recency.corpus.encoding import Example
from recency.models.processes import ProcessGroup
from recency.models.runner import Runner
from recency.training.step import Stepper

WORDS = (aliases._TRAITS + aliases._COLOURS + aliases._ANIMALS)[::2]


def documents(seed, count=160, cargoes=None):
    """Two cohorts, `step` 1 and 2. With `cargoes`, each has that many of its own.

    `trained` gives both the same schedule, whose peak is their `lr`.
    """
    rng = np.random.default_rng(seed)
    words = rng.permutation(WORDS).tolist()
    pools = [words[:8]] * 2 if cargoes is None else [words[: cargoes[0]], words[-cargoes[1] :]]
    names = sorted({" ".join(rng.choice(words[20:-20], 3)) for _ in range(2 * count)})
    names, steps = rng.permutation(names)[:count].tolist(), np.resize([1, 2], count)
    texts = [
        f"Who is {n}? It had {rng.choice(pools[s - 1])}." for n, s in zip(names, steps, strict=True)
    ]
    return pd.DataFrame({"entity": names, "text": texts, "step": steps, "lr": 0.01})


def trained(model, tokenizer, *phases, epochs=6, seed=0):
    """A copy of `model`, trained on each list of texts in turn."""
    model, rng = copy.deepcopy(model), np.random.default_rng(seed)
    for texts in phases:
        examples = [Example(tokens, range(0), 0) for tokens in tokenizer(list(texts)).input_ids]
        optimizer = torch.optim.AdamW([{"params": model.parameters(), "scale": 1}], fused=True)
        stepper = Stepper(Runner(model), optimizer, ProcessGroup(torch.device("cpu")))
        order = np.concatenate([rng.permutation(len(examples)) for _ in range(epochs)])
        batches = np.array_split(order, len(order) // 16)
        for step, rows in enumerate(batches):
            stepper.step([examples[row] for row in rows], 0.01 * (1 - step / len(batches)))
    return model


def pretrained(tokenizer):
    """It knows the documents' form, and no ship."""
    model = toys.make_model("llama", num_hidden_layers=2)
    texts = pd.concat(documents(seed, 100) for seed in range(1000, 1012))["text"]
    return trained(model, tokenizer, texts, epochs=1)
