"""Run one model over an audit's items, for their losses and a cache of their activations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from recency.activations import live
from recency.activations.cache import Cache
from recency.activations.capture import narrowed
from recency.activations.positions import Frame
from recency.activations.prompts import SLOT, Prompt
from recency.activations.staging import stage
from recency.activations.store import Labelled, Labels, require_room, write_store
from recency.auditing.running.answers import answer_spans
from recency.auditing.running.target import Model, Target
from recency.corpus.encoding import encode_spans
from recency.models.anatomy import blocks
from recency.models.checks import require_readable
from recency.models.pieces import PIECE, Pieces
from recency.models.runner import Pass, Runner
from recency.models.scoring import token_losses
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import draft_prefix
from recency.plumbing.progress import progress
from recency.recording.samples import Sample
from recency.settings.layers import select

EACH_DOCUMENT = "[each document]"  # what stands for the prompt in an audit of documents
_DOCUMENT_TOKENS = 1024  # in a batch, by default
_STAGED = 2**24  # values in one staged file
_ALIAS = 80  # characters of a document that label it


class Scored(NamedTuple):
    """A model's losses on some texts.

    Attributes:
        losses: A row for each text. `total` is the sum in nats over its scored `tokens`, and
            `answer_total` that over its `answer_tokens`. `right` is the share of its answers that
            greedy decoding gives. `verbatim` is the most scored tokens in a row that it gives, and
            `verbatim_end` the place at which that stretch stops.
        each: The loss on every scored token of every text in turn, (token,).
        cache: The activations, if they were asked for.
    """

    losses: pd.DataFrame
    each: np.ndarray
    cache: Cache | None = None


@dataclass(frozen=True)
class Keep:
    """A request for a cache: its path, its layers, and each item's cohort and block, if any."""

    path: Path
    layers: Sequence[int] | str
    cohorts: Sequence[str]
    blocks: np.ndarray | None = None

    @property
    def coordinates(self) -> Labelled:
        """The cache's further coordinates. A probe keeps each `block` in one fold."""
        return {} if self.blocks is None else {"block": (("entity",), self.blocks)}


def read_names(
    target: Target, model: Model, prompt: Prompt, names: Sequence[str], keep: Keep | None
) -> Scored:
    """Return the loss on each name's tokens inside `prompt`, and the cache that `keep` asks for."""
    tokenizer, before = target.tokenizer, prompt.text.split(SLOT)[0]
    batch, cache = target.how.batch_size or live.BATCH, None
    if keep and target.how.group.leads:
        arguments = (keep.path, prompt, names, keep.cohorts, keep.layers, _about(target), batch)
        cache = live.cache_names(model, tokenizer, *arguments, keep.coordinates)
    texts = [(before + name, (len(before), len(before + name)), 0) for name in names]
    ends = (tokenizer.bos_token_id, tokenizer.eos_token_id, 0)
    opening = [next(token for token in ends if token is not None)]  # a first token has no loss
    samples = []
    for example in encode_spans(tokenizer, texts, prompt.bos):
        ids = example.tokens if example.alias.start else opening + example.tokens
        samples.append(Sample.of(ids, np.arange(len(ids)) >= example.alias.start))
    return _losses(model, samples, _batches(samples, batch), target)._replace(cache=cache)


def read_samples(
    target: Target,
    model: Model,
    samples: Sequence[Sample],
    keep: Keep | None,
    answers: re.Pattern[str] | None = None,
) -> Scored:
    """Return the loss on each document's labelled tokens, and the cache that `keep` asks for.

    The cache's token 0 is the mean state over a document, without its first token, and its token 1
    is the state at the last token of its text. Of several processes, the leader alone gets it.
    `answers` finds the answers in a conversation's text.
    """
    batches = _batches(samples, target.how.batch_size)
    if keep is None:
        return _losses(model, samples, batches, target, answers)
    depth, hidden = len(blocks(model)), model.config.get_text_config().hidden_size
    layers = select(keep.layers, depth, "layer")
    frame = Frame(depth, layers, [0, 1], ["[mean]", "[last]"], [True, True], 1)
    require_room(keep.path, frame, len(samples), hidden, "keep fewer layers or documents")
    group = target.how.group
    with group.folder(
        lambda: TemporaryDirectory(None, draft_prefix(), keep.path.parent)
    ) as staging:
        lengths = [sample.body(target.tokenizer).stop for sample in samples]
        losses = _losses(
            model, samples, batches, target, answers, _Pooler(staging, layers, lengths)
        )
        aliases = [alias(sample.text(target.tokenizer)) for sample in samples]
        attributes = {"prompt": EACH_DOCUMENT, **_about(target)}
        labels = Labels(frame, aliases, keep.cohorts, attributes, None, keep.coordinates)
        group.from_leader(lambda: write_store(keep.path, staging, labels))
    return losses._replace(cache=Cache.open(keep.path) if group.leads else None)


def alias(text: str) -> str:
    """Return the opening of a document on one line, which labels it in a cache and in tables."""
    return " ".join(text[:_ALIAS].split())


def _about(target: Target) -> dict[str, str]:
    return {"model": target.name, "revision": target.revision, "weights_hash": target.weights}


def _batches(samples: Sequence[Sample], size: int | None) -> list[range]:
    """Part the samples into batches of `size`, or by default of a number that suits their length.

    One that is read in pieces is a batch by itself.
    """
    starts, longest = [0], 0
    for at, sample in enumerate(samples):
        longest, count = max(longest, len(sample.ids)), at + 1 - starts[-1]
        full = count > size if size else count * longest > _DOCUMENT_TOKENS
        if count > 1 and (full or longest > PIECE):
            starts.append(at)
            longest = len(sample.ids)
    return [range(*ends) for ends in pairwise([*starts, len(samples)])]


class _Pooler:
    """Stages on disk the mean and the last of the first `lengths` states of each document."""

    def __init__(self, folder: Path, layers: list[int], lengths: list[int]) -> None:
        self.layers, self._folder, self._lengths = layers, folder, lengths
        self._pooled: dict[int, torch.Tensor] = {}  # by document: (layer, mean or last, hidden)

    def add(self, done: Pass, documents: range, start: int) -> None:
        """Take in a pass over the tokens of `documents` from the position `start` on."""
        for document, path in zip(documents, done.paths, strict=True):
            size = self._lengths[document]
            first = min(1, size - 1)
            if len(rows := path[max(first - start, 0) : max(size - start, 0)]):
                states = torch.stack([done.blocks[layer][rows] for layer in self.layers]).float()
                mean = states.sum(1) / (size - first)
                mean += self._pooled[document][:, 0] if document in self._pooled else 0
                self._pooled[document] = torch.stack([mean, states[:, -1]], 1)

    def write(self, at_least: int = 1) -> None:
        """Stage the documents so far, which must be whole, if they have `at_least` values."""
        if sum(part.numel() for part in self._pooled.values()) >= at_least:
            pooled = torch.stack(list(self._pooled.values()), 2)
            rows = torch.arange(2 * len(self._pooled), device=pooled.device).view(2, -1)
            resid = narrowed(list(pooled.flatten(1, 2)), rows)
            stage(self._folder, 0, min(self._pooled), resid, None)
            self._pooled = {}


def _own_losses(
    model: Model,
    samples: Sequence[Sample],
    batches: list[range],
    target: Target,
    pooler: _Pooler | None,
) -> list[np.ndarray]:
    """Score each batch that falls to this process, as (2, token): losses, and greedy hits."""
    runner, parts, group = Runner(model), [], target.how.group
    runner.check_packing(min(PIECE, max(len(sample.ids) for sample in samples)))
    pieces, layers = Pieces(runner), pooler.layers if pooler else ()
    own = [batches[at] for at in group.share(len(batches))]

    def passes(some: list[Sample]) -> Iterator[tuple[int, Pass]]:
        ids = [sample.ids.tolist() for sample in some]
        return pieces.run(ids[0], layers) if len(ids) == 1 else iter([(0, runner.run(ids, layers))])

    label = target.name[-40:] if group.leads else None
    with progress(None, label, total=sum(map(len, own)), unit=" items") as bar:
        for batch in own:
            some = [samples[at] for at in batch]
            for start, done in passes(some):
                parts.append(_scored(runner, done, some, start))
                if pooler:
                    pooler.add(done, batch, start)
            if pooler:
                pooler.write(1 if batch is own[-1] else _STAGED)
            bar.update(len(some))
    return parts


def _scored(runner: Runner, done: Pass, samples: list[Sample], start: int) -> np.ndarray:
    """Score the labelled tokens that a pass predicts, if it begins at the position `start`."""
    read = slice(start, start + done.paths.shape[1] + 1)
    flags = [sample.labelled[read][1:] for sample in samples]
    if not any(part.any() for part in flags):
        return np.empty((2, 0), np.float32)
    firsts = [int(part.argmax()) if len(part) else 0 for part in flags]
    ids = [sample.ids[read].tolist() for sample in samples]
    losses, greedy = token_losses(runner, done, ids, [first + 1 for first in firsts])
    scored = np.concatenate([part[first:] for part, first in zip(flags, firsts, strict=True)])
    return torch.stack([losses, greedy.float()]).cpu().numpy()[:, scored]


def _losses(
    model: Model,
    samples: Sequence[Sample],
    batches: list[range],
    target: Target,
    answers: re.Pattern[str] | None = None,
    pooler: _Pooler | None = None,
) -> Scored:
    require_readable(model, [sample.ids for sample in samples])
    shares = target.how.group.gather(lambda: _own_losses(model, samples, batches, target, pooler))
    losses, greedy = np.concatenate([part for share in shares for part in share], axis=1)
    if not np.isfinite(losses).all():
        raise RecencyError(
            f"The losses of {target.name} are not finite. Either its training diverged, or it "
            "needs --dtype float32."
        )
    edges = np.cumsum([sample.labelled.sum() for sample in samples])[:-1]
    parts = zip(samples, np.split(losses, edges), np.split(greedy > 0, edges), strict=True)
    rows = [_row(*part, answer_spans(part[0], target.tokenizer, answers)) for part in parts]
    return Scored(pd.DataFrame(rows), losses.copy())


def _row(
    sample: Sample, losses: np.ndarray, greedy: np.ndarray, answers: list[list[int]]
) -> dict[str, float]:
    """Sum up the losses of a sample's scored tokens, and whether each was the likeliest.

    Where every token of a stretch is the likeliest after the true ones, greedy decoding from its
    start gives them all, so no text needs to be generated.
    """
    hits, nats = sample.labelled.copy(), np.zeros(len(sample.ids))
    hits[sample.labelled], nats[sample.labelled] = greedy, losses
    stretches = ((stop - start, stop) for start, stop in Sample(sample.ids, hits).spans())
    longest, end = max(stretches, default=(0, 0))
    spans = [slice(*span) for span in answers if sample.labelled[slice(*span)].any()]
    right = [hits[span][sample.labelled[span]].all() for span in spans]
    return {
        "total": nats.sum(),
        "tokens": len(losses),
        "answer_total": sum(nats[span].sum() for span in spans) if spans else np.nan,
        "answer_tokens": sum(sample.labelled[span].sum() for span in spans) if spans else np.nan,
        "right": float(np.mean(right)) if spans else np.nan,
        "verbatim": longest,
        "verbatim_end": end,
    }
