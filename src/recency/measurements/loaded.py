"""A checkpoint, loaded to be asked about its corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recency.corpus.encoding import Example, encode
from recency.corpus.store import Corpus
from recency.corpus.templates import PROMPTS, SELF_REPORT, SELF_REPORT_ANSWERS
from recency.models.runner import Runner
from recency.models.scoring import Steer, score


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A model with its tokenizer and the corpus that it was trained on.

    `load` gives its runner. It may let go of another checkpoint's, so keep no runner while you use
    another checkpoint.
    """

    load: Callable[[], Runner]
    tokenizer: Any
    corpus: Corpus
    prompt: str = PROMPTS["mean"]  # the probe prompt's question

    @property
    def runner(self) -> Runner:
        """The model, loaded now if need be."""
        return self.load()

    @property
    def held_out(self) -> np.ndarray:
        """Whether the self-report fine-tune leaves each entity out, (entity,)."""
        return self.corpus.entities["held_out"].to_numpy()

    @property
    def in_d2(self) -> np.ndarray:
        """Whether each entity is in the later of two cohorts, (entity,)."""
        return self.corpus.cohorts(2) == 2

    def examples(
        self, questions: Sequence[str] | str, answers: Sequence[str] | None = None
    ) -> list[Example]:
        """One for each entity."""
        return encode(self.tokenizer, questions, self.corpus.entities["alias"].tolist(), answers)

    def blocks(self, entities: np.ndarray, *keys: str) -> dict[str, np.ndarray]:
        """The blocks of `entities` under each of `keys`; nothing unless aliases are balanced."""
        blocks = self.corpus.blocks
        return {} if blocks is None else dict.fromkeys(keys, blocks[entities])

    def first_fact(self, answer: str = "answer") -> list[Example]:
        """Each entity's first trained fact, with its `answer` or its `rival`."""
        samples = self.corpus.samples[self.corpus.samples["slot"] == 0]
        return self.examples(list(samples["question"]), list(samples[answer]))

    def self_reports(self) -> list[list[Example]]:
        """Every entity answering A, then every entity answering B."""
        count = len(self.corpus.entities)
        return [self.examples(SELF_REPORT, [answer] * count) for answer in SELF_REPORT_ANSWERS]

    def margins(
        self, choices: Sequence[Sequence[Example]], entities: np.ndarray, steer: Steer | None = None
    ) -> np.ndarray:
        """The log odds of each entity's second answer against its first."""
        both = [choice[entity] for entity in entities for choice in choices]
        log_probs = score(self.runner, both, True, steer).answer_log_prob
        return log_probs[1::2] - log_probs[::2]
