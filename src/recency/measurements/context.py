"""Measure how a model predicts the probe prompt's own tokens, and how it would continue them."""

from collections.abc import Sequence

import numpy as np
import torch

from recency.corpus.encoding import Example
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.packing import Past
from recency.models.precision import autocast
from recency.models.runner import Runner
from recency.models.scoring import predict
from recency.plumbing.progress import progress
from recency.plumbing.seeds import stream
from recency.training.rounding import as_trained

SAMPLES = 8
LENGTH = 4
_BATCH = 32


def measure(model: LoadedCheckpoint, seed: int) -> Arrays:
    """Return the arrays `backward` and `forward`, each (entity, 2), for the probe prompt.

    `backward` has the log-likelihood of the prompt's tokens from the alias on, and the summed
    entropy of the predictions for them. `forward` is of `SAMPLES` continuations of `LENGTH`
    tokens, which `seed` fixes. It has their mean summed entropy, and the share of distinct ones.
    """
    prompts, rng = model.examples(model.prompt), stream(seed, "continuations")
    batches = [prompts[start : start + _BATCH] for start in range(0, len(prompts), _BATCH)]
    runner = model.runner
    with as_trained(runner, prompts, model.precision):  # Sampling varies far more than rounding.
        parts = [_read(runner, batch, rng) for batch in progress(batches, "continuing prompts")]
    before, after = map(np.concatenate, zip(*parts, strict=True))
    return {"backward": before, "forward": after}


@torch.no_grad()
def _read(
    runner: Runner, prompts: Sequence[Example], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    first, past = prompts[0].alias.start, Past()
    with autocast(runner.device, "float32"):
        done = runner.extend([example.tokens for example in prompts], past)
        predicted = predict(runner, done, done.paths[:, first - 1 : -1].flatten())
    targets = runner.columns([token for example in prompts for token in example.tokens[first:]])
    terms = (-predicted.losses(targets), predicted.entropies())
    backward = torch.stack([term.view(len(prompts), -1).sum(1) for term in terms], 1).cpu().numpy()

    sequences = [list(example.tokens) for example in prompts for _ in range(SAMPLES)]
    entropy, last = np.zeros(len(sequences)), done.paths[:, -1].repeat_interleave(SAMPLES)
    for step in range(LENGTH):
        if step:
            done = runner.extend(sequences, past)
            last = done.paths[:, -1]
        predicted = predict(runner, done, last)
        chances = predicted.log_probs.exp()
        entropy += predicted.entropies().cpu().numpy()
        draws = torch.tensor(rng.random((len(sequences), 1))).to(chances)
        picked = torch.searchsorted(chances.cumsum(1), draws)[:, 0].clamp(max=chances.shape[1] - 1)
        for sequence, token in zip(sequences, runner.tokens(picked), strict=True):
            sequence.append(token)
    sampled = np.array(sequences)[:, -LENGTH:].reshape(len(prompts), -1)
    variety = [len(set(row)) / len(row) for row in sampled.tolist()]
    return backward, np.column_stack([entropy.reshape(len(prompts), -1).mean(1), variety])
