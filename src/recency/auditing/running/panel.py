"""Run an audit's models over its items, one model at a time."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.activations.prompts import Prompt, make_prompt
from recency.auditing.inputs.encoding import encode_texts, translate
from recency.auditing.inputs.items import Items, Texts
from recency.auditing.running import identity
from recency.auditing.running.answers import answer_pattern
from recency.auditing.running.reading import Keep, read_names, read_samples
from recency.auditing.running.target import Model, Target
from recency.models.checks import context_length
from recency.plumbing.files import replacing
from recency.plumbing.hashing import hash_files, hash_value
from recency.plumbing.manifests import versions
from recency.recording.samples import Sample


class Reading(NamedTuple):
    """What one model made of an audit's texts.

    Attributes:
        losses: A row for each item, then for each held-out document and each general text, with
            the columns of `Scored.losses`.
        each: The loss on every scored token of every item in turn, (token,).
        samples: The trained documents as this model read them.
        cache: Its activations, if they were kept.
        response: What identifies the model to a saved probe, if its activations were kept.
    """

    losses: pd.DataFrame
    each: np.ndarray | None = None
    samples: Sequence[Sample] = ()
    cache: Cache | None = None
    response: identity.Response | None = None


@dataclass(frozen=True)
class Panel:
    """Reads models in turn, and collects all that the audit needs of each while it is loaded.

    Attributes:
        items: What is read.
        audited: The model under audit, whose tokenizer made any tokens that the items have.
        prompt: The text around each entity's name; None for documents.
        max_tokens: Where documents of plain text are cut.
        layers: The layers to cache, "all", or None to keep no activations.
    """

    items: Items
    audited: Target
    prompt: Prompt | None
    max_tokens: int | None
    layers: Sequence[int] | str | None

    def read(self, target: Target, cache: Path | None = None) -> Reading:
        """Run a model, and write its activations to `cache` if the audit keeps any."""
        items, keep = self.items, None
        if cache and self.layers is not None:
            keep = Keep(cache, self.layers, items.cohorts.tolist(), items.blocks)
        with target.loaded() as model:
            samples: list[list[Sample]] = [[]]
            if self.prompt:  # the same words, even if this tokenizer has no chat template
                text, bos = self.prompt.text, self.prompt.bos
                prompt = make_prompt(target.tokenizer, text, False, items.names, bos)
                parts = [read_names(target, model, prompt, items.names, keep)]
            else:
                samples = [self._samples(t, target, model) for t in items.texts if t.names]
                pattern = answer_pattern(self.audited.tokenizer)
                parts = [
                    read_samples(target, model, some, None if at else keep, pattern)
                    for at, some in enumerate(samples)
                ]
            response = identity.respond(model, target.tokenizer) if parts[0].cache else None
        losses = pd.concat([part.losses for part in parts], ignore_index=True)
        return Reading(losses, parts[0].each, samples[0], parts[0].cache, response)

    def read_checkpoint(self, target: Target, finished: Path) -> Reading:
        """Run a checkpoint, unless a killed audit left its losses in the folder `finished`."""
        if not isinstance(target.source, Path):
            return Reading(self.read(target).losses)
        group = target.how.group
        path = group.from_leader(lambda: finished / f"{self._key(target)}.npy")
        if not group.from_leader(path.exists):
            losses = self.read(target).losses
            group.from_leader(lambda: _save(losses, path))
        return group.from_leader(lambda: Reading(pd.DataFrame(np.load(path))))

    def _key(self, target: Target) -> str:
        """Hash all that decides a checkpoint's losses."""
        folders = [part for part in (target.source, target.base) if isinstance(part, Path)]
        configs = [hash_files(folder, folder.glob("*config.json")) for folder in folders]
        tokenizers = [part.tokenizer.backend_tokenizer.to_str() for part in (target, self.audited)]
        content = [
            [hash_value(names), *(hash_value(sample.key.hex()) for sample in samples or ())]
            for names, samples in self.items.texts
        ]
        how = [target.how.dtype, self.max_tokens, self.prompt and asdict(self.prompt), versions()]
        return hash_value([target.weights, configs, tokenizers, content, how])

    def _samples(self, texts: Texts, target: Target, model: Model) -> list[Sample]:
        source, tokenizer = self.audited.tokenizer, target.tokenizer
        if texts.samples:
            return translate(texts.samples, source, tokenizer)
        room = self.max_tokens
        if tokenizer.get_vocab() != source.get_vocab():  # it may need more tokens for the same text
            room = context_length(model)
        return encode_texts(tokenizer, texts.names, room)


def _save(losses: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        np.save(draft, losses.to_records(index=False))
