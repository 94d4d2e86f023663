"""What simpler readers than a probe see of each entity: its tokens, their loss, and entropies."""

from collections.abc import Sequence

import numpy as np
import torch

from recency.corpus.encoding import Example
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.runner import Runner
from recency.models.scoring import BATCH


def measure(model: LoadedCheckpoint, seed: int) -> Arrays:
    """`alias_tokens` and `alias_loss` are (entity, slot), in the probe prompt.

    `answer_entropy` is (entity, 2): of the answer's first token after that prompt, and its mean
    over the entity's trained questions.
    """
    prompts, corpus = model.examples(model.prompt), model.corpus
    alias_loss, asked = _read(model.runner, prompts)
    trained = corpus.trained()
    entropies = [
        _read(model.runner, model.examples(list(part["question"])))[1]
        for _, part in trained.groupby("slot")
    ]
    return {
        "alias_tokens": np.array([e.tokens[e.alias.start : e.alias.stop] for e in prompts]),
        "alias_loss": np.array(alias_loss),
        "answer_entropy": np.column_stack([asked, np.mean(entropies, axis=0)]),
    }


@torch.no_grad()
def _read(runner: Runner, prompts: Sequence[Example]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each prompt's loss on each of its alias's tokens, and the entropy after its last token."""
    losses, entropies = [], []
    for start in range(0, len(prompts), BATCH):
        batch = prompts[start : start + BATCH]
        done = runner.run([example.tokens for example in batch])
        for path, example in zip(done.paths, batch, strict=True):
            before = [at - 1 for at in example.alias] + [example.answer - 1]
            log_probs = runner.logits(done, path[before]).float().log_softmax(1)
            targets = runner.columns([example.tokens[at] for at in example.alias])
            losses.append(-log_probs[:-1].gather(1, targets[:, None])[:, 0].cpu().numpy())
            entropies.append(torch.special.entr(log_probs[-1].exp()).sum().item())
    return losses, np.array(entropies)
