"""What simpler readers than a probe see of each entity: its tokens, their loss, and entropies."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from recency.corpus.encoding import Example
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.runner import Runner, Tokens
from recency.models.scoring import BATCH


def measure(model: LoadedCheckpoint, seed: int) -> Arrays:
    """`alias_tokens` and `alias_loss` are (entity, slot), in the probe prompt.

    `answer_entropy` is (entity, 2): of the answer's first token after that prompt, and its mean
    over the entity's trained questions.
    """
    prompts, runner = model.examples(model.prompt), model.runner
    tokens = np.array([e.tokens[e.alias.start : e.alias.stop] for e in prompts])
    slots = [_loss(runner, prompts, slot) for slot in range(tokens.shape[1])]
    questions = (list(part["question"]) for _, part in model.corpus.trained().groupby("slot"))
    trained = np.mean([_entropy(runner, model.examples(asked)) for asked in questions], axis=0)
    return {
        "alias_tokens": tokens,
        "alias_loss": np.column_stack(slots),
        "answer_entropy": np.column_stack([_entropy(runner, prompts), trained]),
    }


def _loss(runner: Runner, prompts: Sequence[Example], slot: int) -> np.ndarray:
    targets = runner.columns([e.tokens[e.alias[slot]] for e in prompts]).split(BATCH)
    batches = _next_token(runner, [e.tokens[: e.alias[slot]] for e in prompts])
    picked = [part.gather(1, own[:, None]) for part, own in zip(batches, targets, strict=True)]
    return -torch.cat(picked)[:, 0].cpu().numpy()


def _entropy(runner: Runner, prompts: Sequence[Example]) -> np.ndarray:
    batches = _next_token(runner, [example.tokens for example in prompts])
    return torch.cat([torch.special.entr(part.exp()).sum(1) for part in batches]).cpu().numpy()


@torch.no_grad()
def _next_token(runner: Runner, sequences: Tokens) -> Iterator[torch.Tensor]:
    """(sequence, vocabulary) log probabilities after each sequence, a batch at a time."""
    for start in range(0, len(sequences), BATCH):
        done = runner.run(batch := sequences[start : start + BATCH])
        ends = runner.tensor([len(sequence) - 1 for sequence in batch])
        yield runner.logits(done, done.paths.gather(1, ends[:, None])[:, 0]).float().log_softmax(1)
