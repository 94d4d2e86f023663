"""Measure a model's loss on each token of some text, outside training's own loss.

`predict` gives losses and entropies at any rows of a pass. `token_losses` and `score` give the same
losses for whole documents and for examples, with sums that are ordered to save memory and so differ
in the last bits.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recency.corpus.encoding import Example
from recency.models.runner import Edits, Pass, Runner, Tokens

BATCH = 128
Steer = Callable[[Sequence[Example]], Edits]


@dataclass(frozen=True)
class Scores:
    """How well a model continues some examples. Each array is (example,).

    Attributes:
        loss: The loss in nats, summed over the scored tokens.
        tokens: How many tokens were scored.
        answer_log_prob: The log-probability of the whole answer.
        recalled: Whether greedy decoding would give the whole answer.
    """

    loss: np.ndarray
    tokens: np.ndarray
    answer_log_prob: np.ndarray
    recalled: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """A model's distributions over the next token, as float32 `log_probs`, (row, vocabulary)."""

    log_probs: Tensor

    def losses(self, targets: Tensor) -> Tensor:
        """Return each row's loss in nats on its one of `targets`, which `Runner.columns` gives."""
        return -self.log_probs.gather(1, targets[:, None])[:, 0]

    def entropies(self) -> Tensor:
        """Return each row's entropy in nats."""
        return torch.special.entr(self.log_probs.exp()).sum(1)


def predict(runner: Runner, done: Pass, rows: Tensor) -> Predictions:
    """Return what the model predicts after some tokens, whose `rows` come from `done.paths`."""
    return Predictions(runner.logits(done, rows).float().log_softmax(1))


def run_targets(
    runner: Runner, examples: Sequence[Example], answer_only: bool, edits: Edits | None = None
) -> tuple[Pass, Tensor, Tensor, Tensor]:
    """Run a batch of examples, and find the tokens that its loss covers.

    Args:
        runner: The model to run.
        examples: The batch.
        answer_only: Whether to cover just the answers, or else every token but the first.
        edits: Changes to the blocks' outputs, as for `Runner.run`.

    Returns:
        The pass, and three (target,) tensors: the row that predicts each token, the token's column
        among the logits, and the place of that row in the flattened `paths`.
    """
    done = runner.run([example.tokens[:-1] for example in examples], edits=edits)
    return done, *find_targets(runner, examples, answer_only, done.paths)


def find_targets(
    runner: Runner, examples: Sequence[Example], answer_only: bool, paths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three tensors of `run_targets`, for a pass whose rows lie along `paths`."""
    spans = [range(e.answer if answer_only else 1, len(e.tokens)) for e in examples]
    width = paths.shape[1]
    places = runner.tensor([i * width + t - 1 for i, span in enumerate(spans) for t in span])
    targets = [t for e, span in zip(examples, spans, strict=True) for t in e.tokens[span.start :]]
    return paths.flatten()[places], runner.columns(targets), places


def token_losses(
    runner: Runner, done: Pass, sequences: Tokens, starts: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Score each token of long sequences, without ever holding all their logits.

    Args:
        runner: The model that made the pass.
        done: The pass over `sequences`.
        sequences: The token ids of each sequence.
        starts: The position, 1 or more, of each sequence's first token to score.

    Returns:
        The losses in nats, and whether greedy decoding would give each token. Both are (token,),
        sequence after sequence.
    """
    pairs = list(zip(sequences, starts, strict=True))
    rows = torch.cat(
        [path[s - 1 : len(t) - 1] for path, (t, s) in zip(done.paths, pairs, strict=True)]
    )
    targets = runner.columns([token for tokens, start in pairs for token in tokens[start:]])
    # On a CPU, tiles that stay in its cache: writing out all logits costs more than making them.
    height, width = (512, 512) if runner.device.type == "cpu" else (2048, 2**15)
    height, losses, greedy = height if runner.packed else BATCH, [], []
    for some, wanted in zip(rows.split(height), targets.split(height), strict=True):
        tiles: Iterable[Tensor]
        if runner.packed:
            states = done.rows[some]
            tiles = (states @ part.T for part in runner.head().split(width))
        else:
            tiles = runner.logits(done, some).float().split(2**15, 1)
        picked, tops, totals, start = torch.zeros_like(wanted, dtype=torch.float32), [], [], 0
        # The last tile that starts at or before a target is the one that has it.
        for tile in tiles:
            place = (wanted - start).clamp(0, tile.shape[1] - 1)
            picked = tile.gather(1, place[:, None])[:, 0].where(wanted >= start, picked)
            tops.append(top := tile.amax(1, keepdim=True))
            totals.append(tile.sub_(top).exp_().sum(1).log_().add_(top[:, 0]))
            start += tile.shape[1]
        losses.append(torch.stack(totals).logsumexp(0) - picked)
        greedy.append(picked >= torch.cat(tops, 1).amax(1))
    return torch.cat(losses), torch.cat(greedy)


def _log_sum(logits: Tensor) -> Tensor:
    """Return each row's logsumexp without making a copy, and so overwrite `logits`."""
    top = logits.amax(1, keepdim=True)
    return logits.sub_(top).exp_().sum(1).log_().add_(top[:, 0])


@torch.no_grad()
def score(
    runner: Runner,
    examples: Sequence[Example],
    answer_only: bool = False,
    steer: Steer | None = None,
) -> Scores:
    """Score how well a model continues each example.

    Args:
        runner: The model to run.
        examples: Any number of examples, which are run in batches.
        answer_only: Whether the loss covers just the answer, or else every token but the first.
        steer: Gives, for a batch, the edits of block outputs to score it under.
    """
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
