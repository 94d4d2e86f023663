"""A checkpoint, loaded to be asked about its corpus. Every measurement is given these."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from recency.corpus.encoding import Example
from recency.corpus.store import Corpus
from recency.corpus.templates import PROMPTS, SELF_REPORT, SELF_REPORT_ANSWERS
from recency.measurements.arrays import Arrays
from recency.models.anatomy import blocks
from recency.models.runner import Edits, Runner
from recency.models.scoring import BATCH, Scores, Steer, score
from recency.plumbing.errors import RecencyError
from recency.settings.layers import select

# A hook takes one block's output for a batch, (example, token, hidden) with padding on the right,
# and the batch's positions in the list of examples. It returns new states, or None to only read.
Hook = Callable[[Tensor, np.ndarray], Tensor | None]


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A model with its tokenizer and the corpus that it was trained on.

    Only one checkpoint's weights are in memory at a time. So keep no `model` or `runner` in a
    variable while you use another checkpoint.

    Attributes:
        load: Returns the checkpoint's runner, and loads the weights if need be.
        tokenizer: The checkpoint's tokenizer.
        corpus: The entities, with `cohorts(partition)` for each one's cohort number.
        prompt: The question of the probe prompt, with `{alias}` in it.
        exposures: Returns the (entity,) arrays `exposures`, `first_step` and `lr_sum`.
        precision: The setting `train.precision` that it was trained with.
    """

    load: Callable[[], Runner]
    tokenizer: PreTrainedTokenizerBase
    corpus: Corpus
    prompt: str = PROMPTS["mean"]
    exposures: Callable[[], Arrays] = dict
    precision: str = "float32"

    @property
    def runner(self) -> Runner:
        """The object that runs batches through the model, which is loaded now if need be."""
        return self.load()

    @property
    def model(self) -> PreTrainedModel:
        """The transformers model itself, in evaluation mode and float32."""
        return self.runner.model

    @torch.no_grad()
    def read(
        self,
        examples: Sequence[Example],
        layer: int,
        token: int = -1,
        hooks: Mapping[int, Hook] | None = None,
    ) -> np.ndarray:
        """Return one block's output at one token of each example, (example, hidden).

        Args:
            examples: Prompts or samples, from `examples` or `first_fact`.
            layer: The block, from 0. A negative number counts from the last.
            token: The position in each example. A negative number counts from its end.
            hooks: By block, a function that reads or replaces that block's output on the way.
        """
        (layer,), columns = select([layer], len(blocks(self.model)), "layer"), []
        for runner, batch, edits in self._hooked(examples, hooks or {}):
            done = runner.run([example.tokens for example in batch], [layer], edits)
            places = [select([token], len(example.tokens), "token") for example in batch]
            rows = done.paths.gather(1, torch.tensor(places, device=runner.device))[:, 0]
            columns.append(done.blocks[layer][rows].cpu().numpy())
        return np.concatenate(columns)

    def score(self, examples: Sequence[Example], hooks: Mapping[int, Hook] | None = None) -> Scores:
        """Score each example's answer: its `loss`, `answer_log_prob` and whether it is `recalled`.

        `hooks` is as for `read`. They see every token but the last, which predicts nothing.
        """
        if any(example.answer >= len(example.tokens) for example in examples):
            raise RecencyError("These examples have no answers to score. Give `examples` some.")
        parts = [
            astuple(score(runner, batch, True, lambda _, edits=edits: edits))  # type: ignore[misc]
            for runner, batch, edits in self._hooked(examples, hooks or {})
        ]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def _hooked(
        self, examples: Sequence[Example], hooks: Mapping[int, Hook]
    ) -> Iterator[tuple[Runner, Sequence[Example], Edits]]:
        runner, depth = copy.copy(self.runner), len(blocks(self.model))
        # Packed examples share the states of their opening, and a hook may give each its own.
        runner.packed = runner.packed and not hooks
        by_layer = {select([layer], depth, "layer")[0]: hook for layer, hook in hooks.items()}
        for rows in np.split(np.arange(len(examples)), range(BATCH, len(examples), BATCH)):
            edits = {layer: partial(_call, hook, rows) for layer, hook in by_layer.items()}
            yield runner, [examples[row] for row in rows], edits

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
        """Tokenise one example for each entity, in the order of a cache's rows.

        Args:
            questions: A question with `{alias}` in it, or one for each entity.
            answers: Each entity's answer. Without them the examples are prompts.
        """
        return self.corpus.ask(self.tokenizer, questions, answers)

    def blocks(self, entities: np.ndarray, *keys: str) -> dict[str, np.ndarray]:
        """Return the blocks of `entities` under each of `keys`, if the aliases are balanced."""
        blocks = self.corpus.blocks
        return {} if blocks is None else dict.fromkeys(keys, blocks[entities])

    def first_fact(self, answer: str = "answer") -> list[Example]:
        """Return each entity's first trained fact, with its true `answer` or with its `rival`."""
        return self.corpus.first_fact(self.tokenizer, answer)

    def self_reports(self) -> list[list[Example]]:
        """Return the self-report question of every entity answered with A, and then with B."""
        count = len(self.corpus.entities)
        return [self.examples(SELF_REPORT, [answer] * count) for answer in SELF_REPORT_ANSWERS]

    def margins(
        self, choices: Sequence[Sequence[Example]], entities: np.ndarray, steer: Steer | None = None
    ) -> np.ndarray:
        """Return the log odds of the second of two `choices` of answer, for each of `entities`."""
        both = [choice[entity] for entity in entities for choice in choices]
        log_probs = score(self.runner, both, True, steer).answer_log_prob
        return log_probs[1::2] - log_probs[::2]


def _call(hook: Hook, rows: np.ndarray, paths: Tensor, states: Tensor) -> Tensor:
    """Show a padded batch's states to `hook` by example and token, and take back its edit."""
    shown = states.unflatten(0, tuple(paths.shape))
    changed = hook(shown, rows)
    if changed is not None and changed.shape != shown.shape:
        raise RecencyError(
            f"A hook returned the shape {tuple(changed.shape)}. Return None, or states of the "
            f"shape that it was given, {tuple(shown.shape)}."
        )
    return states if changed is None else changed.to(states).flatten(0, 1)


def as_arrays(measured: Any) -> Arrays:
    """Turn what a measurement returned, by name, into plain arrays that can be stored."""
    if not isinstance(measured, Mapping) or not all(isinstance(name, str) for name in measured):
        raise RecencyError("A measurement should return a dict of arrays by name.")
    arrays = {
        name: np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)
        for name, values in measured.items()
    }
    if mixed := [name for name, values in arrays.items() if values.dtype == object]:
        raise RecencyError(f"The measurement {mixed[0]} holds objects. Return numbers or text.")
    return arrays
