"""Make an audit's items from a log's documents, with the never-trained ones that go beside them."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.covariates import as_categories, as_covariates
from recency.auditing.inputs.encoding import encode_texts
from recency.auditing.inputs.items import (
    DOCUMENTS,
    EVERY,
    HELD_OUT,
    TRAINED,
    Clock,
    Items,
    Members,
    Phase,
    Texts,
)
from recency.auditing.inputs.logs import Columns, Log, Row
from recency.auditing.inputs.sampling import Document, Sampler, content_of
from recency.corpus.copies import Copies
from recency.plumbing.errors import RecencyError
from recency.plumbing.paths import short_labels
from recency.recording.record import FIRST_STAGE
from recency.recording.samples import Sample
from recency.tables.reading import TableLike

COPIED = "held out, but a copy or near-copy was trained on"
_MOST_GENERAL = 1000


def read_documents(
    log: Log,
    sampler: Sampler,
    bins: Bins = None,
    held_out: TableLike | None = None,
    general: TableLike | None = None,
    rank: Callable[[list[str]], list[str]] = list,
) -> tuple[Items, dict[str, int]]:
    """Stream a log, and return a sample of its documents with counts of what was read.

    Args:
        log: The log, not yet read.
        sampler: What draws the sample.
        bins: How to group the documents' times into cohorts.
        held_out: A table of never-trained documents of the same kind.
        general: A table of never-trained text of any kind.
        rank: What puts stages in turn, for a table that names them and has no steps or dates.
    """
    columns, held, other = Columns(log.columns.text, kept=log.columns.labels), None, None
    if held_out is not None:
        held = Log(held_out, columns, timed=False, as_text=not log.form.to_sample)
    if general is not None:
        other = Log(general, Columns(), timed=False)
    unseen = sampler.read(held) if held else []
    outside = replace(sampler, size=min(sampler.size, _MOST_GENERAL)).read(other) if other else []
    documents, copied = _read_beside(log, sampler, [*unseen, *outside])
    clock = log.clock if log.column else _time_by_stage(log, documents, rank)
    last = np.array([max(document.times) for document in documents])
    log.require_one_reading(last)
    cohorts, order = np.full(len(last), EVERY), [EVERY]
    if log.column:
        dated = log.clock.kind == "dates"
        cohorts, order = bin_times(last, dated, bins, str(log.table.path), DOCUMENTS)
    elif clock.kind == "cohorts":
        names = np.array(short_labels(stage.name for stage in log.stages))
        cohorts, order = names[last.astype(int)], names[np.unique(last).astype(int)].tolist()
    exposures = [np.array(document.times) for document in documents]
    values = [d.labels[steps.argmax()] for d, steps in zip(documents, exposures, strict=True)]
    texts = _texts(documents)
    longest = sampler.longest
    if texts.samples:
        longest = max(len(sample.ids) for sample in texts.samples)
        _encode_alike(unseen, texts.samples, sampler.tokenizer, longest)
    known = set(texts.names)
    never = [d for at, d in enumerate(unseen) if at not in copied and d.text not in known]
    others = [d for at, d in enumerate(outside, len(unseen)) if at not in copied]
    log.dropped[COPIED] += len(unseen) + len(outside) - len(never) - len(others)
    members, never = _members(log, documents, never, held)
    items = Items(
        texts.names,
        cohorts,
        order,
        clock,
        last,
        np.array([d.rates[steps.argmax()] for d, steps in zip(documents, exposures, strict=True)]),
        +log.dropped,
        DOCUMENTS,
        {
            "exposures": np.array(list(map(len, exposures))),
            **as_covariates(log.columns.covariates, values),
        },
        starts=np.array(list(map(np.min, exposures))),
        samples=texts.samples,
        stages=[
            s._replace(name=n)
            for s, n in zip(log.stages, short_labels(s.name for s in log.stages), strict=True)
        ],
        held_out=_texts(never),
        general=_texts(others),
        members=members,
    )
    counts = {"rows": log.rows, "sampled": len(documents), "cut": sampler.shortened}
    return items, {**counts, "max_tokens": longest}


def _time_by_stage(
    log: Log, documents: list[Document], rank: Callable[[list[str]], list[str]]
) -> Clock:
    """Give documents with no steps or dates the places of their stages as their times."""
    if len(log.stage_names) < 2:
        return log.clock
    names = rank(list(log.stage_names.values()))
    places = {name.casefold(): place for place, name in enumerate(names)}
    for document in documents:
        if not all(document.stages):
            raise RecencyError(f"Some rows of {log.table.path} have no stage. Fill them in.")
        document.times = array("d", [places[name.casefold()] for name in document.stages])
    log.stages = [Phase(name, place, place, False) for place, name in enumerate(names)]
    return Clock("cohorts", "Stage", "the column stage")


def _read_beside(
    log: Log, sampler: Sampler, unseen: Sequence[Document]
) -> tuple[list[Document], set[int]]:
    """Sample `log`, and find the places of those of `unseen` that any of its rows copies."""
    texts = [(text, at) for at, d in enumerate(unseen) for text in {d.content, d.text}]
    copies = Copies([text for text, _ in texts])
    copied: set[int] = set()

    def notice(row: Row) -> None:
        copied.update(copies.of(content_of(row)))

    documents = sampler.read(log, notice if unseen else None)
    for document in documents if unseen else ():  # Tokens and conversations now have a text too.
        copied.update(copies.of(document.text))
    pairs = zip(texts, copies.kinds, strict=True)
    return documents, {at for (_, at), kind in pairs if kind in copied}


def _texts(documents: list[Document]) -> Texts:
    samples = [document.sample for document in documents if document.sample]
    return Texts([document.text for document in documents], samples or None)


def _encode_alike(
    unseen: list[Document], trained: list[Sample], tokenizer: PreTrainedTokenizerBase, longest: int
) -> None:
    """Give held-out documents of plain text the form of the `trained` samples."""
    if not unseen or unseen[0].sample is not None:
        return
    if 2 * sum(not sample.labelled[1:].all() for sample in trained) > len(trained):
        raise RecencyError(
            "The log's samples have labels on some tokens only, and the held-out documents are "
            "plain text, so their losses cannot be compared. Give them as the trainer's "
            "evaluation set, or with the columns prompt and completion."
        )
    samples = encode_texts(tokenizer, [document.text for document in unseen], longest)
    if any(s.ids[-1] == tokenizer.eos_token_id and s.labelled[-1] for s in trained):
        samples = [Sample.of([*s.ids, tokenizer.eos_token_id][:longest]) for s in samples]
    for document, sample in zip(unseen, samples, strict=True):
        document.sample, document.text = sample, sample.text(tokenizer)


def _members(
    log: Log, trained: list[Document], unseen: list[Document], held: Log | None
) -> tuple[Members, list[Document]]:
    """Tabulate each document's stages, and return those of `unseen` that belong to any.

    A held-out document belongs to the first stage that names it, and later ones only borrow it.
    One of the user's own that names no stage of the log belongs to all of them.
    """
    ends, names = [stage.last for stage in log.stages[:-1]], [stage.name for stage in log.stages]
    rows: list[tuple[str, int, int, bool]] = []
    labels: list[tuple[str, ...]] = []
    kept: list[Document] = []

    def add(kind: str, place: int, by_stage: dict[int, tuple[str, ...]], once: bool) -> None:
        rows.extend(
            (kind, place, stage, once and stage > min(by_stage)) for stage in sorted(by_stage)
        )
        labels.extend(by_stage[stage] for stage in sorted(by_stage))

    for place, document in enumerate(trained):
        in_turn = sorted(zip(document.times, document.labels, strict=True))
        add(TRAINED, place, {int(np.searchsorted(ends, time)): own for time, own in in_turn}, False)
    by_logger = bool(held and held.logged) and log.clock.kind == "steps"
    for document in unseen:
        by_stage, once = {}, True
        for stage, own in zip(document.stages, document.labels, strict=True):
            stage = stage or (FIRST_STAGE if by_logger else "")
            if not by_logger:
                stage = next((name for name in names if name.casefold() == stage.casefold()), stage)
            if stage in names:
                by_stage[names.index(stage)] = own
            elif not (by_logger and log.logged):  # The logger's is of a stage after the model's.
                by_stage, once = by_stage | dict.fromkeys(range(len(names)), own), False
        if by_stage:
            add(HELD_OUT, len(kept), by_stage, once)
            kept.append(document)
    columns = zip(log.columns.labels, zip(*labels, strict=True), strict=True)
    table = pd.DataFrame(
        {name: as_categories(texts) for name, texts in columns if any(texts)}, range(len(rows))
    )
    return Members(
        pd.DataFrame(rows, columns=["documents", "document", "stage", "borrowed"]), table
    ), kept
