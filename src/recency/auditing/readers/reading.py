"""Run one model over an audit's items, for their losses and a cache of their activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from recency.activations import live
from recency.activations.cache import Cache
from recency.activations.capture import narrowed
from recency.activations.positions import Frame
from recency.activations.prompts import SLOT, Prompt
from recency.activations.staging import stage
from recency.activations.store import Labels, require_room, write_store
from recency.auditing.inputs.samples import Sample
from recency.auditing.readers.target import Model, Target
from recency.corpus.encoding import encode_spans
from recency.models.anatomy import blocks
from recency.models.checks import require_readable
from recency.models.runner import Pass, Runner
from recency.models.scoring import token_losses
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import draft_prefix
from recency.plumbing.progress import progress
from recency.settings.layers import select

EACH_DOCUMENT = "[each document]"  # what stands for the prompt in an audit of documents
_DOCUMENT_TOKENS = 1024  # in a batch, by default
_STAGED = 2**24  # values in one staged file
_ALIAS = 80  # characters of a document that label it


@dataclass(frozen=True)
class Losses:
    """A model's losses on the items, each (item,).

    Attributes:
        total: The sum over an item's scored tokens, in nats.
        relative: The same, less each token's mean loss over all its uses. A token that only one
            cohort uses then adds nothing to any difference between cohorts.
        tokens: The number of scored tokens.
        each: Unlike the others, the loss on every scored token of every item in turn, (token,).
    """

    total: np.ndarray
    relative: np.ndarray
    tokens: np.ndarray
    each: np.ndarray | None = None


@dataclass(frozen=True)
class Keep:
    """A request for a cache of activations: its path, its layers, and each item's cohort."""

    path: Path
    layers: Sequence[int] | str
    cohorts: Sequence[str]


def read_names(
    target: Target, model: Model, prompt: Prompt, names: Sequence[str], keep: Keep | None
) -> tuple[Losses, Cache | None]:
    """Return the loss on each name's tokens inside `prompt`, and the cache that `keep` asks for."""
    tokenizer, before = target.tokenizer, prompt.text.split(SLOT)[0]
    batch, cache = target.how.batch_size or live.BATCH, None
    if keep and target.how.crew.leads:
        arguments = (keep.path, prompt, names, keep.cohorts, keep.layers, _about(target), batch)
        cache = live.cache_names(model, tokenizer, *arguments)
    texts = [(before + name, (len(before), len(before + name)), 0) for name in names]
    ends = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    opening = [next(token for token in ends if token is not None)]  # a first token has no loss
    samples = []
    for example in encode_spans(tokenizer, texts, prompt.bos):
        ids = example.tokens if example.alias.start else opening + example.tokens
        samples.append(Sample.of(ids, np.arange(len(ids)) >= example.alias.start))
    return _losses(model, samples, batch, target), cache


def read_samples(
    target: Target, model: Model, samples: Sequence[Sample], keep: Keep | None
) -> tuple[Losses, Cache | None]:
    """Return the loss on each document's labelled tokens, and the cache that `keep` asks for.

    The cache's token 0 is the mean state over a document, without its first token, and its token 1
    is the state at the last token of its text. Of several processes, the leader alone gets it.
    """
    longest = max(len(sample.ids) for sample in samples)
    batch = target.how.batch_size or max(1, _DOCUMENT_TOKENS // longest)
    if keep is None:
        return _losses(model, samples, batch, target), None
    depth, hidden = len(blocks(model)), model.config.get_text_config().hidden_size
    layers = select(keep.layers, depth, "layer")
    frame = Frame(depth, layers, [0, 1], ["[mean]", "[last]"], [True, True], 1)
    require_room(keep.path, frame, len(samples), hidden, "keep fewer layers or documents")
    crew = target.how.crew
    with crew.folder(lambda: TemporaryDirectory(None, draft_prefix(), keep.path.parent)) as staging:
        lengths = [sample.body(target.tokenizer).stop for sample in samples]
        pooler = _Pooler(staging, layers, lengths, crew.share(len(samples), batch))
        losses = _losses(model, samples, batch, target, pooler)
        aliases = [alias(sample.text(target.tokenizer)) for sample in samples]
        labels = Labels(frame, aliases, keep.cohorts, {"prompt": EACH_DOCUMENT, **_about(target)})
        crew.from_leader(lambda: write_store(keep.path, staging, labels))
    return losses, Cache.open(keep.path) if crew.leads else None


def alias(text: str) -> str:
    """Return the opening of a document on one line, which labels it in a cache and in tables."""
    return " ".join(text[:_ALIAS].split())


def _about(target: Target) -> dict[str, str]:
    return {"model": target.name, "revision": target.revision, "weights_hash": target.weights}


class _Pooler:
    """Stages on disk the mean and the last of the first `lengths` states of the documents `own`."""

    def __init__(self, folder: Path, layers: list[int], lengths: list[int], own: range) -> None:
        self.layers, self._folder, self._lengths = layers, folder, lengths[: own.stop]
        self._waiting: list[np.ndarray] = []
        self._start = self._end = own.start

    def add(self, done: Pass, count: int) -> None:
        lengths = self._lengths[self._end : self._end + count]
        paths = [
            path[min(1, size - 1) : size] for path, size in zip(done.paths, lengths, strict=True)
        ]
        pooled = [
            torch.stack(
                [*(s[p].float().mean(0) for p in paths), *(s[p[-1]].float() for p in paths)]
            )
            for s in (done.blocks[layer] for layer in self.layers)
        ]
        rows = torch.arange(2 * len(paths), device=pooled[0].device).view(2, -1)
        self._waiting.append(narrowed(pooled, rows))
        self._end += len(paths)
        if self._end == len(self._lengths) or len(self._waiting) * self._waiting[0].size > _STAGED:
            stage(self._folder, 0, self._start, np.concatenate(self._waiting, axis=2), None)
            self._waiting, self._start = [], self._end


def _own_losses(
    model: Model, samples: Sequence[Sample], batch: int, target: Target, pooler: _Pooler | None
) -> list[np.ndarray]:
    """Return the losses on the scored tokens of each batch that falls to this process."""
    runner, parts, crew = Runner(model), [], target.how.crew
    own, label = crew.share(len(samples), batch), target.name[-40:] if crew.leads else None
    with progress(None, label, total=len(own), unit=" items") as bar:
        for at in own[::batch]:
            some = samples[at : at + batch]
            ids, starts = (
                [s.ids.tolist() for s in some],
                [int(s.labelled.argmax()) or 1 for s in some],
            )
            done = runner.run(ids, pooler.layers if pooler else ())
            scored = np.concatenate([s.labelled[n:] for s, n in zip(some, starts, strict=True)])
            parts.append(token_losses(runner, done, ids, starts).cpu().numpy()[scored])
            if pooler:
                pooler.add(done, len(some))
            bar.update(len(some))
    return parts


def _losses(
    model: Model,
    samples: Sequence[Sample],
    batch: int,
    target: Target,
    pooler: _Pooler | None = None,
) -> Losses:
    require_readable(model, [sample.ids for sample in samples])
    shares = target.how.crew.gather(lambda: _own_losses(model, samples, batch, target, pooler))
    losses = np.concatenate([part for share in shares for part in share])
    if not np.isfinite(losses).all():
        raise RecencyError(f"The losses of {target.name} are not finite. Try --dtype float32.")
    tokens = np.concatenate([sample.ids[sample.labelled] for sample in samples])
    counts = np.array([sample.labelled.sum() for sample in samples])
    usual = np.bincount(tokens, losses) / np.maximum(np.bincount(tokens), 1)
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    total, expected = (np.bincount(owner, part, len(counts)) for part in (losses, usual[tokens]))
    return Losses(total, total - expected, counts, losses)
