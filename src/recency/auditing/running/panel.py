"""Run an audit's models over its items, one model at a time."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recency.activations.cache import Cache
from recency.activations.prompts import Prompt, make_prompt
from recency.auditing.inputs.encoding import encode_texts, translate
from recency.auditing.inputs.items import Items, Texts
from recency.auditing.running import identity
from recency.auditing.running.reading import Keep, Losses, read_names, read_samples
from recency.auditing.running.target import Model, Target
from recency.models.checks import context_length
from recency.plumbing.files import replacing
from recency.plumbing.hashing import hash_files, hash_value
from recency.plumbing.manifests import versions
from recency.recording.samples import Sample

_CACHES = {"model": "activations.zarr", "baseline": "baseline.zarr"}


class Reading(NamedTuple):
    """One model's losses on the audit's items, and on any held-out documents and general text."""

    items: Losses
    held_out: Losses | None = None
    general: Losses | None = None


@dataclass
class Panel:
    """Reads models in turn, and collects what else the audit needs of each while it is loaded.

    Attributes:
        items: What is read.
        audited: The model under audit, whose tokenizer made any tokens that the items have.
        prompt: The text around each entity's name; None for documents.
        max_tokens: Where documents of plain text are cut.
        layers: The layers to cache, "all", or None to keep no activations.
        caches: The activations of the model and of the baseline, by role.
        response: What identifies the model to a saved probe.
        samples: The documents as the model and the baseline read them, by role.
    """

    items: Items
    audited: Target
    prompt: Prompt | None
    max_tokens: int
    layers: Sequence[int] | str | None
    caches: dict[str, Cache] = field(default_factory=dict)
    response: identity.Response = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)

    def read(self, target: Target, role: str, draft: Path) -> Reading:
        """Run the model that has `role`, and write its cache, if it needs one, into `draft`."""
        items, keep = self.items, None
        if role in _CACHES and self.layers is not None:
            keep = Keep(draft / _CACHES[role], self.layers, items.cohorts.tolist(), items.blocks)
        with target.loaded() as model:
            if self.prompt:  # the same words, even if this tokenizer has no chat template
                text, bos = self.prompt.text, self.prompt.bos
                prompt = make_prompt(target.tokenizer, text, False, items.names, bos)
                losses, cache = read_names(target, model, prompt, items.names, keep)
            else:
                samples = self._samples(Texts(items.names, items.samples), target, model)
                losses, cache = read_samples(target, model, samples, keep)
                if role in _CACHES:
                    self.samples[role] = samples
            unseen = [
                self._unseen(texts, target, model) if role != "control" else None
                for texts in (items.held_out, items.general)
            ]
            if cache:
                self.caches[role] = cache
            if cache and role == "model":
                self.response = identity.respond(model, target.tokenizer)
        return Reading(losses if role in _CACHES else replace(losses, each=None), *unseen)

    def _unseen(self, texts: Texts | None, target: Target, model: Model) -> Losses | None:
        if not texts or not texts.names:
            return None
        samples = self._samples(texts, target, model)
        return replace(read_samples(target, model, samples, None)[0], each=None)

    def read_checkpoint(self, target: Target, finished: Path) -> Reading:
        """Run a checkpoint, unless a killed audit left its losses in the folder `finished`."""
        if not isinstance(target.source, Path):
            return self.read(target, "checkpoint", finished)
        group = target.how.group
        path = group.from_leader(lambda: finished / f"{self._key(target)}.npz")
        if not group.from_leader(path.exists):
            reading = self.read(target, "checkpoint", finished)
            group.from_leader(lambda: _save(reading, path))
        return group.from_leader(lambda: _load(path))

    def _key(self, target: Target) -> str:
        """Hash all that decides a checkpoint's losses."""
        folders = [part for part in (target.source, target.base) if isinstance(part, Path)]
        configs = [hash_files(folder, folder.glob("*config.json")) for folder in folders]
        tokenizers = [part.tokenizer.backend_tokenizer.to_str() for part in (target, self.audited)]
        parts = [
            Texts(self.items.names, self.items.samples),
            *(texts or Texts([], None) for texts in (self.items.held_out, self.items.general)),
        ]
        content = [
            [hash_value(names), *(hash_value(sample.key.hex()) for sample in samples or ())]
            for names, samples in parts
        ]
        how = [target.how.dtype, self.max_tokens, self.prompt and asdict(self.prompt), versions()]
        return hash_value([target.weights, configs, tokenizers, content, how])

    def _samples(self, texts: Texts, target: Target, model: Model) -> list[Sample]:
        source, tokenizer = self.audited.tokenizer, target.tokenizer
        if texts.samples:
            return translate(texts.samples, source, tokenizer)
        room = self.max_tokens
        if tokenizer.get_vocab() != source.get_vocab():  # it may need more tokens for the same text
            room = min(4 * room, context_length(model) or 4 * room)
        return encode_texts(tokenizer, texts.names, room)


def _save(reading: Reading, path: Path) -> None:
    parts = {name: part for name, part in reading._asdict().items() if part}
    arrays: dict[str, Any] = {
        n: [part.total, part.relative, part.tokens] for n, part in parts.items()
    }
    with replacing(path) as draft:
        np.savez(draft, **arrays)


def _load(path: Path) -> Reading:
    with np.load(path) as stored:
        return Reading(**{name: Losses(*part) for name, part in stored.items()})
