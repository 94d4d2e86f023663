"""Measure how a model predicts the probe prompt's own tokens, and how it would continue them."""

from collections.abc import Sequence

import numpy as np
import torch

from recency.corpus.encoding import Example
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.runner import Runner
from recency.models.scoring import predict
from recency.plumbing.progress import progress
from recency.plumbing.seeds import stream

SAMPLES = 8
LENGTH = 4
_BATCH = 32


def measure(model: LoadedCheckpoint, seed: int) -> Arrays:
    """Return the arrays `backward` and `forward`, each (entity, 2), for the probe prompt.

    The functions of the same names say what the columns hold. `seed` fixes the sampling.
    """
    prompts, rng = model.examples(model.prompt), stream(seed, "continuations")
    batches = [prompts[start : start + _BATCH] for start in range(0, len(prompts), _BATCH)]
    before = [backward(model.runner, batch) for batch in progress(batches, "scoring prompts")]
    after = [forward(model.runner, batch, rng) for batch in progress(batches, "continuing them")]
    return {"backward": np.concatenate(before), "forward": np.concatenate(after)}


@torch.no_grad()
def backward(runner: Runner, prompts: Sequence[Example]) -> np.ndarray:
    """Score the tokens of prompts of one length, from the alias to the end.

    Returns:
        An array of shape (prompt, 2) with the log-likelihood of those tokens, and the summed
        entropy of the model's predictions for them.
    """
    first = prompts[0].alias.start
    done = runner.run([example.tokens for example in prompts])
    predicted = predict(runner, done, done.paths[:, first - 1 : -1].flatten())
    targets = runner.columns([token for example in prompts for token in example.tokens[first:]])
    terms = (-predicted.losses(targets), predicted.entropies())
    return torch.stack([term.view(len(prompts), -1).sum(1) for term in terms], 1).cpu().numpy()


@torch.no_grad()
def forward(runner: Runner, prompts: Sequence[Example], rng: np.random.Generator) -> np.ndarray:
    """Sample `SAMPLES` continuations of `LENGTH` tokens for each of some prompts of one length.

    Returns:
        An array of shape (prompt, 2) with the entropy summed along a continuation and averaged over
        them, and the share of all the sampled tokens that are distinct.
    """
    sequences = [list(example.tokens) for example in prompts for _ in range(SAMPLES)]
    entropy = np.zeros(len(sequences))
    for _ in range(LENGTH):
        done = runner.run(sequences)
        predicted = predict(runner, done, done.paths[:, -1])
        chances = predicted.log_probs.exp()
        entropy += predicted.entropies().cpu().numpy()
        draws = torch.tensor(rng.random((len(sequences), 1))).to(chances)
        picked = torch.searchsorted(chances.cumsum(1), draws)[:, 0].clamp(max=chances.shape[1] - 1)
        for sequence, token in zip(sequences, runner.tokens(picked), strict=True):
            sequence.append(token)
    sampled = np.array(sequences)[:, -LENGTH:].reshape(len(prompts), -1)
    variety = [len(set(row)) / len(row) for row in sampled.tolist()]
    return np.column_stack([entropy.reshape(len(prompts), -1).mean(1), variety])
