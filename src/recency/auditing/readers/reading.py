"""Run one model over an audit's items: their losses, and a cache of their activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from recency.activations import live
from recency.activations.cache import Cache
from recency.activations.capture import narrowed
from recency.activations.positions import Frame
from recency.activations.prompts import SLOT, Prompt
from recency.activations.staging import stage
from recency.activations.store import Labels, require_room, write_store
from recency.auditing.inputs.documents import encode_documents
from recency.auditing.readers.target import Target
from recency.corpus.encoding import encode_spans
from recency.models.anatomy import blocks
from recency.models.checks import require_readable
from recency.models.runner import Pass, Runner
from recency.models.scoring import token_losses
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import draft_prefix
from recency.plumbing.progress import progress
from recency.recipe.layers import select

_DOCUMENT_TOKENS = 1024  # in a batch, by default
_STAGED = 2**24  # values in one staged file
_ALIAS = 80  # characters of a document that label it


@dataclass(frozen=True)
class Losses:
    """(item,) sums in nats over `tokens` scored tokens.

    `relative` takes from each token's loss the mean over all uses of that token, so that a token
    which only one cohort uses adds nothing to any difference between cohorts.
    """

    total: np.ndarray
    relative: np.ndarray
    tokens: np.ndarray


@dataclass(frozen=True)
class Keep:
    """Where to write a cache, with which layers, and each item's cohort."""

    path: Path
    layers: Sequence[int] | str
    cohorts: Sequence[str]


def read_names(
    target: Target, model: Any, prompt: Prompt, names: Sequence[str], keep: Keep | None
) -> tuple[Losses, Cache | None]:
    """The loss is on each name's own tokens, after the prompt's opening."""
    tokenizer, before = target.tokenizer, prompt.text.split(SLOT)[0]
    batch, cache = target.how.batch_size or live.BATCH, None
    if keep:
        arguments = (keep.path, prompt, names, keep.cohorts, keep.layers, _about(target), batch)
        cache = live.cache_names(model, tokenizer, *arguments)
    texts = [(before + name, (len(before), len(before + name)), 0) for name in names]
    examples = encode_spans(tokenizer, texts, prompt.bos)
    ends = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    opening = [next(token for token in ends if token is not None)]  # a first token has no loss
    sequences = [np.array(e.tokens if e.alias.start else opening + e.tokens) for e in examples]
    starts = [e.alias.start or 1 for e in examples]
    return _losses(model, sequences, starts, batch, target.name), cache


def read_texts(
    target: Target, model: Any, texts: Sequence[str], max_tokens: int, keep: Keep | None
) -> tuple[Losses, Cache | None]:
    """The cache's token 0 is a document's mean, without its first token, and 1 its last token."""
    sequences = encode_documents(target.tokenizer, texts, max_tokens)
    batch = target.how.batch_size or max(1, _DOCUMENT_TOKENS // max(map(len, sequences)))
    if keep is None:
        return _losses(model, sequences, [1] * len(texts), batch, target.name), None
    depth, hidden = len(blocks(model)), model.config.get_text_config().hidden_size
    layers = select(keep.layers, depth, "layer")
    frame = Frame(depth, layers, [0, 1], ["[mean]", "[last]"], [True, True], 1)
    require_room(keep.path, frame, len(texts), hidden, "keep fewer layers or documents")
    with TemporaryDirectory(prefix=draft_prefix(), dir=keep.path.parent) as staging:
        pooler = _Pooler(Path(staging), layers, len(texts))
        losses = _losses(model, sequences, [1] * len(texts), batch, target.name, pooler)
        aliases = [" ".join(text[:_ALIAS].split()) for text in texts]
        about = {"prompt": "[each document]", **_about(target)}
        write_store(keep.path, Path(staging), Labels(frame, aliases, keep.cohorts, about))
    return losses, Cache.open(keep.path)


def _about(target: Target) -> dict[str, str]:
    return {"model": target.name, "revision": target.revision, "weights_hash": target.weights}


class _Pooler:
    """Stages each document's mean and last states."""

    def __init__(self, folder: Path, layers: list[int], count: int) -> None:
        self.layers, self._folder, self._count = layers, folder, count
        self._waiting: list[np.ndarray] = []
        self._start = self._end = 0

    def add(self, done: Pass, lengths: list[int]) -> None:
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
        if self._end == self._count or len(self._waiting) * self._waiting[0].size > _STAGED:
            stage(self._folder, 0, self._start, np.concatenate(self._waiting, axis=2), None)
            self._waiting, self._start = [], self._end


def _losses(
    model: Any,
    sequences: list[np.ndarray],
    starts: list[int],
    batch: int,
    label: str,
    pooler: _Pooler | None = None,
) -> Losses:
    require_readable(model, sequences)
    runner, parts = Runner(model), []
    with progress(None, label[-40:], total=len(sequences), unit=" items") as bar:
        for at in range(0, len(sequences), batch):
            some = [tokens.tolist() for tokens in sequences[at : at + batch]]
            done = runner.run(some, pooler.layers if pooler else ())
            parts.append(token_losses(runner, done, some, starts[at : at + batch]).cpu().numpy())
            if pooler:
                pooler.add(done, list(map(len, some)))
            bar.update(len(some))
    losses = np.concatenate(parts)
    if not np.isfinite(losses).all():
        raise RecencyError(f"The losses of {label} are not finite. Try --dtype float32.")
    scored = [tokens[start:] for tokens, start in zip(sequences, starts, strict=True)]
    ids, counts = np.concatenate(scored), np.array(list(map(len, scored)))
    usual = np.bincount(ids, losses) / np.maximum(np.bincount(ids), 1)
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    total, expected = (np.bincount(owner, part, len(counts)) for part in (losses, usual[ids]))
    return Losses(total, total - expected, counts)
