"""How well a model continues examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.runner import Edits, Pass, Runner

BATCH = 128
Steer = Callable[[Sequence[Example]], Edits]


@dataclass(frozen=True)
class Scores:
    """One value per example."""

    loss: np.ndarray  # summed over the scored tokens
    tokens: np.ndarray
    answer_log_prob: np.ndarray
    recalled: np.ndarray  # greedy decoding would give the whole answer


def run_targets(
    runner: Runner, examples: Sequence[Example], answer_only: bool, edits: Edits | None = None
) -> tuple[Pass, Tensor, Tensor, Tensor]:
    """The pass and, for each token to predict, its row, its column and its place in the batch."""
    done = runner.run([example.tokens[:-1] for example in examples], edits=edits)
    spans = [range(e.answer if answer_only else 1, len(e.tokens)) for e in examples]
    width = done.paths.shape[1]
    places = runner.tensor([i * width + t - 1 for i, span in enumerate(spans) for t in span])
    targets = [t for e, span in zip(examples, spans, strict=True) for t in e.tokens[span.start :]]
    return done, done.paths.flatten()[places], runner.columns(targets), places


@torch.no_grad()
def score(
    runner: Runner,
    examples: Sequence[Example],
    answer_only: bool = False,
    steer: Steer | None = None,
) -> Scores:
    """Score each example's tokens, or its answer alone, under the edits that `steer` gives."""
    parts = []
    for start in range(0, len(examples), BATCH):
        batch = examples[start : start + BATCH]
        edits = steer(batch) if steer else None
        done, rows, targets, places = run_targets(runner, batch, answer_only, edits)
        distinct, back = rows.unique(return_inverse=True)
        logits = runner.logits(done, distinct).float()
        picked = logits[back, targets]
        log_prob = (picked - logits.logsumexp(1)[back]).cpu().numpy()
        wrong = (picked < logits.amax(1)[back]).cpu().numpy()
        owner, position = np.divmod(places.cpu().numpy(), done.paths.shape[1])
        answer = position + 1 >= np.array([example.answer for example in batch])[owner]
        terms = (-log_prob, np.ones(len(owner)), log_prob * answer, wrong & answer)
        parts.append([np.bincount(owner, term, len(batch)) for term in terms])
    loss, tokens, answer_log_prob, mistakes = np.concatenate(parts, axis=1)
    return Scores(loss, tokens, answer_log_prob, mistakes == 0)
