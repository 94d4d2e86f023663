"""Draw a seeded sample of a log's documents, each at its last exposure, and of held-out ones."""

import hashlib
import heapq
import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs import forms
from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.items import DOCUMENTS, Items, Steps, Texts, as_covariates
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.samples import (
    CHARACTERS_PER_TOKEN,
    Sample,
    cut_texts,
    decode,
    encode_texts,
    held_out_path,
)
from recency.auditing.inputs.timeline import NUMBERS
from recency.plumbing.errors import RecencyError
from recency.tables.reading import TableLike

MAX_TOKENS = 128
SAMPLE = 10_000
FEWEST_HELD_OUT = 20


@dataclass
class _Document:
    """A distinct document, with the time, learning rate and covariates of each exposure."""

    text: str
    sample: Sample | None
    marks: set[int]  # hashes of its rows' content
    times: list[tuple[float, ...]] = field(default_factory=list)
    rates: array = field(default_factory=lambda: array("d"))
    covariates: list[tuple[str, ...]] = field(default_factory=list)


@dataclass
class _Sampler:
    """Keeps the `size` documents with the least seeded hashes, whatever the order of the rows."""

    tokenizer: PreTrainedTokenizerBase
    max_tokens: int | None
    size: int
    seed: int
    shortened: int = 0

    def read(self, log: Log, watched: dict[int, bool] | None = None) -> list[_Document]:
        """Sample `log`, and set to True each of the `watched` marks that any of its rows has."""
        documents: dict[bytes, _Document] = {}
        drawn, self.shortened = self._draw(log, watched or {}), 0
        for document, key in zip(drawn, self._cut(drawn), strict=True):
            if key is None:
                log.dropped["too short to score"] += len(document.times)
            elif (first := documents.setdefault(key, document)) is not document:
                first.times += document.times  # those that begin alike read as one
                first.rates += document.rates
                first.covariates += document.covariates
                first.marks |= document.marks
        if not documents:
            raise RecencyError(
                f"No document in {log.table.path} has two tokens. Check its text column."
            )
        return list(documents.values())

    def _hash(self, content: str) -> int:
        salt = str(self.seed).encode()
        return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=12, key=salt).digest())

    def _draw(self, log: Log, watched: dict[int, bool]) -> list[_Document]:
        kept: dict[int, _Document] = {}
        heap: list[int] = []
        characters = (self.max_tokens or MAX_TOKENS) * CHARACTERS_PER_TOKEN
        for row in log:
            text = row.text if row.cells else row.text[:characters]
            key = self._hash(repr(row.cells) if row.cells else text)
            if watched:
                marks = {key, self._hash(text[:characters])} if row.cells and text else {key}
                watched.update((mark, True) for mark in marks if mark in watched)
            if key not in kept:
                if len(heap) == self.size and key > -heap[0]:
                    continue
                where = f"{log.table.path}, line {row.line}"
                sample = (
                    forms.make_sample(log.form, self.tokenizer, row.cells, where)
                    if row.cells
                    else None
                )
                kept[key] = _Document(text, sample, {key})
                heapq.heappush(heap, -key)
                if len(heap) > self.size:
                    del kept[-heapq.heappop(heap)]
            kept[key].times.append(row.time)
            kept[key].rates.append(row.rate)
            kept[key].covariates.append(row.covariates)
        documents = [kept[key] for key in sorted(kept)]
        _require_same_tokenizer(documents, self.tokenizer, log)
        return documents

    def _cut(self, documents: list[_Document]) -> Iterator[bytes | None]:
        """Cut each document, and yield what now identifies it, or None if nothing is scored."""
        plain = [document.text for document in documents if document.sample is None]
        texts = cut_texts(self.tokenizer, plain, self.max_tokens or MAX_TOKENS)
        for document in documents:
            if (whole := document.sample) is None:
                if (text := next(texts)) is not None:
                    self.shortened += len(text) < len(document.text)
                    document.text = text
                yield None if text is None else text.encode()
                continue
            document.sample = sample = whole.cut(self.max_tokens)
            self.shortened += sample is not whole
            if sample is not whole or not document.text:
                document.text = sample.text(self.tokenizer)
            yield sample.key if sample.labelled.any() else None


def _require_same_tokenizer(
    documents: list[_Document], tokenizer: PreTrainedTokenizerBase, log: Log
) -> None:
    """Refuse a log whose tokens do not spell its own texts under the model's tokenizer."""
    spelt = [
        document.text.strip() in decode(tokenizer, document.sample.ids)
        for document in documents[:100]
        if document.sample and document.text
    ]
    if 2 * sum(spelt) < len(spelt):
        raise RecencyError(
            f"The tokens in {log.table.path} do not spell its texts under this model's tokenizer. "
            "Name the one that it was trained with, by --tokenizer, or remove the column input_ids."
        )


def read_documents(
    source: TableLike,
    columns: Columns,
    tokenizer: PreTrainedTokenizerBase,
    max_tokens: int | None = None,
    sample: int = SAMPLE,
    bins: Bins = None,
    seed: int = 0,
    last_step: Steps | None = None,
    held_out: TableLike | None = None,
) -> tuple[Items, dict[str, int]]:
    """Stream a log, and return a sample of its documents with counts of what was read.

    Args:
        source: The log.
        columns: The names of its columns.
        tokenizer: The audited model's tokenizer.
        max_tokens: The most tokens to score in a document. By default text is cut at 128, and
            documents that come as tokens or conversations are scored whole.
        sample: The most documents to return.
        bins: How to group their times into cohorts.
        seed: The seed of the sample.
        last_step: The model's own step. If the log is of its run, later rows are left out.
        held_out: A table of never-trained documents; by default the one beside the log, if any.
    """
    log, sampler = Log(source, columns), _Sampler(tokenizer, max_tokens, sample, seed)
    if held_out is None and log.form is forms.LOGGED and isinstance(source, str | os.PathLike):
        beside = held_out_path(Path(source).expanduser())
        held_out = beside if beside.is_file() and beside.stat().st_size else None
    unseen = [] if held_out is None else sampler.read(_held_out_log(held_out, columns, log))
    trained = {mark: False for document in unseen for mark in document.marks}
    documents = _so_far(sampler.read(log, trained), log, last_step)
    last = np.array([np.max(document.times, axis=0) for document in documents])
    binned = bin_times(log.timeline, last, bins, str(log.table.path), DOCUMENTS, log.dated)
    way = next(at for at in range(last.shape[1]) if np.array_equal(last[:, at], binned.times))
    exposures = [np.array(document.times)[:, way] for document in documents]
    rates = [np.array(document.rates) for document in documents]
    values = [d.covariates[steps.argmax()] for d, steps in zip(documents, exposures, strict=True)]
    texts = _texts(documents)
    longest = max(len(s.ids) for s in texts.samples) if texts.samples else max_tokens or MAX_TOKENS
    never = _never_trained(unseen, trained, texts, tokenizer, longest, log) if unseen else None
    stepped = binned.kind == NUMBERS and not log.dated
    items = Items(
        texts.names,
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
        exposures=exposures if stepped else None,
        samples=texts.samples,
        held_out=never,
        end=max(log.end, binned.times.max()) if stepped else None,
        shuffled=log.shuffled and not log.dated and log.clock == "step",
    )
    counts = {"rows": log.rows, "sampled": len(documents), "cut": sampler.shortened}
    return items.at_rates(exposures, rates, "the log"), {**counts, "max_tokens": longest}


def _held_out_log(source: TableLike, columns: Columns, log: Log) -> Log:
    return Log(source, Columns(columns.text), timed=False, as_text=not log.form.to_sample)


def _texts(documents: list[_Document]) -> Texts:
    samples = [document.sample for document in documents if document.sample]
    return Texts([document.text for document in documents], samples or None)


def _never_trained(
    unseen: list[_Document],
    trained: dict[int, bool],
    texts: Texts,
    tokenizer: PreTrainedTokenizerBase,
    longest: int,
    log: Log,
) -> Texts | None:
    """Return the held-out documents that the log lacks, in the same form as its `texts`."""
    if texts.samples and unseen[0].sample is None:
        if 2 * sum(not sample.labelled[1:].all() for sample in texts.samples) > len(texts.samples):
            raise RecencyError(
                "The log's samples have labels on some tokens only, and the held-out documents are "
                "plain text, so their losses cannot be compared. Give them as the trainer's "
                "evaluation set, or with the columns prompt and completion."
            )
        samples = encode_texts(tokenizer, [document.text for document in unseen], longest)
        if any(s.ids[-1] == tokenizer.eos_token_id and s.labelled[-1] for s in texts.samples):
            samples = [Sample.of([*s.ids, tokenizer.eos_token_id][:longest]) for s in samples]
        for document, sample in zip(unseen, samples, strict=True):
            document.sample, document.text = sample, sample.text(tokenizer)
    known = set(texts.names)
    kept = [d for d in unseen if d.text not in known and not any(map(trained.get, d.marks))]
    log.dropped["held out, but also trained on"] += len(unseen) - len(kept)
    if len(kept) < FEWEST_HELD_OUT:
        log.dropped[f"held out, but fewer than {FEWEST_HELD_OUT}"] += len(kept)
        return None
    return _texts(kept)


def _so_far(documents: list[_Document], log: Log, last_step: Steps | None) -> list[_Document]:
    """Leave out the exposures that came after the model's own step, if the log is of its run."""
    if last_step is None or log.dated or not last_step.precede(log.end):
        return documents
    log.end = step = last_step.taken
    for document in documents:
        past = [at for at, time in enumerate(document.times) if time[0] <= step]
        log.dropped[f"after the model's step, {step}"] += len(document.times) - len(past)
        document.times = [document.times[at] for at in past]
        document.rates = array("d", [document.rates[at] for at in past])
        document.covariates = [document.covariates[at] for at in past]
    if not (documents := [document for document in documents if document.times]):
        raise RecencyError(f"The log begins after the model's step, {step}. Audit a later one.")
    return documents
