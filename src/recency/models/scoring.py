"""How well a model continues examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.runner import Edits, Pass, Runner, Tokens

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


def token_losses(runner: Runner, done: Pass, sequences: Tokens, starts: Sequence[int]) -> Tensor:
    """The loss on each token from each sequence's `start` on, sequence after sequence."""
    pairs = list(zip(sequences, starts, strict=True))
    rows = torch.cat(
        [path[s - 1 : len(t) - 1] for path, (t, s) in zip(done.paths, pairs, strict=True)]
    )
    targets = runner.columns([token for tokens, start in pairs for token in tokens[start:]])
    if not runner.packed:
        parts = zip(rows.split(BATCH), targets.split(BATCH), strict=True)
        each = partial(torch.nn.functional.cross_entropy, reduction="none")
        return torch.cat([each(runner.logits(done, some).float(), own) for some, own in parts])
    head, states = runner.head(), done.rows[rows]
    # On a CPU, tiles that stay in its cache: writing out all logits costs more than making them.
    height, width = (512, 512) if runner.device.type == "cpu" else (2048, 2**15)
    totals = [
        torch.stack([_log_sum(some @ part.T) for part in head.split(width)]).logsumexp(0)
        for some in states.split(height)
    ]
    return torch.cat(totals) - (states * head[targets]).sum(1)


def _log_sum(logits: Tensor) -> Tensor:
    """Each row's logsumexp, with no copy: it overwrites `logits`."""
    top = logits.amax(1, keepdim=True)
    return logits.sub_(top).exp_().sum(1).log_().add_(top[:, 0])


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
        wrong = (picked < logits.amax(1)[back]).cpu().numpy()
        log_prob = (picked - _log_sum(logits)[back]).cpu().numpy()
        owner, position = np.divmod(places.cpu().numpy(), done.paths.shape[1])
        answer = position + 1 >= np.array([example.answer for example in batch])[owner]
        terms = (-log_prob, np.ones(len(owner)), log_prob * answer, wrong & answer)
        parts.append([np.bincount(owner, term, len(batch)) for term in terms])
    loss, tokens, answer_log_prob, mistakes = np.concatenate(parts, axis=1)
    return Scores(loss, tokens, answer_log_prob, mistakes == 0)
