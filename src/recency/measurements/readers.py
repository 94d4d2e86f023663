"""What simpler readers than a probe see of each entity: its tokens, their loss, and entropies."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from recency.corpus.encoding import Example
from recency.corpus.store import ALIASES, DOCUMENTS, Corpus
from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.runner import Runner
from recency.models.scoring import BATCH, predict, score
from recency.plumbing.progress import progress
from recency.training.rounding import as_trained


def measure(model: LoadedCheckpoint, seed: int) -> Arrays:
    """Measure what could tell the cohorts apart without a probe.

    Returns:
        `alias_tokens` and `alias_loss`, (entity, slot), are each alias's tokens in the probe prompt
        and the loss on them. `answer_entropy`, (entity, 2), is the entropy of the answer's first
        token after that prompt, and its mean over the entity's trained questions. `exposures`,
        `first_step` and `lr_sum`, (entity,), are as in a cache. `facts`, (entity,), has an entity's
        trained questions with their answers, one on each line.

        Real names and documents differ in length, so they have one slot of loss, which is the mean,
        and -1 before their tokens. A document stands for its own alias, and its entropies are those
        after the prompt about its title and after its trained text.
    """
    corpus, runner = model.corpus, model.runner
    subjects = prompts = model.examples(model.prompt)
    questions = (list(part["question"]) for _, part in corpus.trained().groupby("slot"))
    asked: Iterable[list[Example]] = map(model.examples, questions)
    if corpus.subjects == DOCUMENTS:
        subjects = model.first_fact()
        asked = [subjects]
    width = max(len(example.alias) for example in subjects)
    tokens = [
        [-1] * (width - len(e.alias)) + e.tokens[e.alias.start : e.alias.stop] for e in subjects
    ]
    losses, entropy = _read(
        runner, prompts, "reading the prompts", width if corpus.subjects == ALIASES else 0
    )
    if corpus.subjects != ALIASES:
        spans = [example.alias_as_answer() for example in subjects]
        scores = score(runner, spans, answer_only=True)
        losses = (scores.loss / scores.tokens)[:, None]
    # These are four fifths of the work, and their mean hides rounding.
    with as_trained(runner, subjects, model.precision):
        trained = [_read(runner, some, f"reading fact {n}")[1] for n, some in enumerate(asked, 1)]
    return {
        "alias_tokens": np.array(tokens),
        "alias_loss": losses,
        "answer_entropy": np.column_stack([entropy, np.mean(trained, axis=0)]),
        **model.exposures(),
        "facts": _facts(model.corpus),
    }


def _facts(corpus: Corpus) -> np.ndarray:
    samples = corpus.trained()
    named = zip(samples["question"], corpus.aliases(samples["entity"]), strict=True)
    asked = [question.replace("{alias}", alias) for question, alias in named]
    lines = (asked + (" " + samples["answer"])).str.split().str.join(" ")
    return np.array(lines.groupby(samples["entity"]).agg("\n".join).tolist(), str)


@torch.no_grad()
def _read(
    runner: Runner, prompts: Sequence[Example], label: str, slots: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The loss on each alias's first `slots` tokens, and the entropy after each prompt."""
    parts = []
    for start in progress(range(0, len(prompts), BATCH), label):
        batch = prompts[start : start + BATCH]
        done = runner.run([example.tokens for example in batch])
        after = np.array([[*e.alias[:slots], len(e.tokens)] for e in batch]) - 1
        rows = done.paths.gather(1, torch.from_numpy(after).to(runner.device))
        values = []
        for slot in range(slots + 1):  # one at a time, since a vocabulary may be large
            predicted = predict(runner, done, rows[:, slot])
            if slot < slots:
                targets = runner.columns([e.tokens[e.alias[slot]] for e in batch])
                values.append(predicted.losses(targets))
            else:
                values.append(predicted.entropies())
        parts.append(torch.stack(values, 1))
    table = torch.cat(parts).cpu().numpy()
    return table[:, :-1], table[:, -1]
