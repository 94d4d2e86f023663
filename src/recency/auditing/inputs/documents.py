"""A log -> a seeded sample of its documents, each at its last exposure."""

import hashlib
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.items import DOCUMENTS, Items, Steps, as_covariates
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.timeline import NUMBERS
from recency.corpus.encoding import default_bos
from recency.plumbing.errors import RecencyError
from recency.tables import TableLike

MAX_TOKENS = 128
SAMPLE = 10_000
_CHARACTERS_PER_TOKEN = 32  # at most, so that a book is not held or tokenised whole
_BATCH = 256


@dataclass
class _Seen:
    text: str
    times: list[tuple[float, ...]] = field(default_factory=list)
    covariates: list[list[str]] = field(default_factory=list)


def read_documents(
    source: TableLike,
    columns: Columns,
    tokenizer: Any,
    max_tokens: int = MAX_TOKENS,
    sample: int = SAMPLE,
    bins: Bins = None,
    seed: int = 0,
    last_step: Steps | None = None,
) -> tuple[Items, dict[str, int]]:
    """Up to `sample` documents, cut to `max_tokens`, and counts of what was read.

    If the log is of the run of `last_step`, the model's own, whatever came later is left out.
    """
    log = Log(source, columns)
    kept = _sample(log, sample, max_tokens * _CHARACTERS_PER_TOKEN, seed)
    merged: dict[str, _Seen] = {}
    shortened = 0
    for seen, text in zip(kept, cut(tokenizer, [s.text for s in kept], max_tokens), strict=True):
        if text is None:
            log.dropped["too short to score"] += len(seen.times)
            continue
        own = merged.setdefault(text, _Seen(text))  # those that begin alike read as one
        own.times += seen.times
        own.covariates += seen.covariates
        shortened += len(text) < len(seen.text)
    if not merged:
        raise RecencyError(
            f"No document in {log.table.path} has two tokens. Check its text column."
        )
    documents = _so_far(list(merged.values()), log, last_step)
    last = np.array([np.max(own.times, axis=0) for own in documents])
    binned = bin_times(log.timeline, last, bins, str(log.table.path), DOCUMENTS, log.dated)
    way = next(at for at in range(last.shape[1]) if np.array_equal(last[:, at], binned.times))
    exposures = [np.array(own.times)[:, way] for own in documents]
    values = [own.covariates[at.argmax()] for own, at in zip(documents, exposures, strict=True)]
    items = Items(
        [own.text for own in documents],
        binned.cohorts,
        binned.order,
        log.source(binned.kind),
        binned.times,
        +log.dropped,
        DOCUMENTS,
        {
            "exposures": np.array(list(map(len, exposures))),
            **as_covariates(columns.covariates, values),
        },
        exposures=exposures if binned.kind == NUMBERS and not log.dated else None,
    )
    return items, {"rows": log.rows, "sampled": len(documents), "cut": shortened}


def _sample(log: Log, size: int, characters: int, seed: int) -> list[_Seen]:
    """The texts with the least seeded hashes: the same whatever the rows' order or repeats."""
    kept: dict[int, _Seen] = {}
    heap: list[int] = []
    for text, time, covariates in log:
        text = text[:characters]
        digest = hashlib.blake2b(text.encode(), digest_size=12, key=str(seed).encode()).digest()
        if (key := int.from_bytes(digest)) not in kept:
            if len(heap) == size and key > -heap[0]:
                continue
            kept[key] = _Seen(text)
            heapq.heappush(heap, -key)
            if len(heap) > size:
                del kept[-heapq.heappop(heap)]
        kept[key].times.append(time)
        kept[key].covariates.append(covariates)
    return [kept[key] for key in sorted(kept)]


def _so_far(documents: list[_Seen], log: Log, last_step: Steps | None) -> list[_Seen]:
    end = max(time[0] for own in documents for time in own.times)
    if last_step is None or log.dated or not last_step.precede(end):
        return documents
    step = last_step.taken
    for own in documents:
        past = [at for at, time in enumerate(own.times) if time[0] <= step]
        log.dropped[f"after the model's step, {step}"] += len(own.times) - len(past)
        own.times, own.covariates = [own.times[i] for i in past], [own.covariates[i] for i in past]
    if not (documents := [own for own in documents if own.times]):
        raise RecencyError(f"The log begins after the model's step, {step}. Audit a later one.")
    return documents


def cut(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> Iterator[str | None]:
    """Each text up to its `max_tokens`th token; None if it has fewer than two."""
    start = len(default_bos(tokenizer))
    for at in range(0, len(texts), _BATCH):
        part = [text[: max_tokens * _CHARACTERS_PER_TOKEN] for text in texts[at : at + _BATCH]]
        spans = tokenizer(part, add_special_tokens=False, return_offsets_mapping=True)
        for text, offsets in zip(part, spans["offset_mapping"], strict=True):
            if start + len(offsets) > max_tokens:
                text = text[: offsets[max_tokens - start - 1][1]]
            yield text if start + len(offsets) >= 2 else None


def encode_documents(tokenizer: Any, texts: Sequence[str], max_tokens: int) -> list[np.ndarray]:
    """Each text's tokens, with one BOS if the tokenizer adds one by default, and no EOS."""
    start, found = default_bos(tokenizer), []
    for at in range(0, len(texts), _BATCH):
        for ids in tokenizer(list(texts[at : at + _BATCH]), add_special_tokens=False)["input_ids"]:
            found.append(
                np.array((ids if ids[:1] == start else start + ids)[:max_tokens], np.int32)
            )
    return found
