"""Make the picture of an audit's report in which each document or entity is a point."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex
from transformers import PreTrainedTokenizerBase

from recency.auditing.curves import axis_times, trend
from recency.auditing.inputs.covariates import is_grouping
from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.running.answers import pieces
from recency.auditing.running.panel import Panel, Reading
from recency.figures.style import label_colours
from recency.recording.samples import Sample
from recency.report.views import Picture, coloured, records

MOST_BYTES = 11_000_000  # of one report's points and texts
MOST_POINTS = 10_000
_TITLES = {
    "imprint": "Imprint, nats a token",
    "loss_fall": "Fall in loss, nats a token",
    "loss": "Loss, negated",
    "score": "Probe's score",
    "verbatim": "Verbatim, tokens",
    "tokens": "Scored tokens",
    "lr": "Learning rate",
}


@dataclass(frozen=True)
class Tokens:
    """The tokens of an audit's documents, with a number for each scored one.

    Attributes:
        samples: Each document as the audited model read it.
        nats: For each document, the numbers of its labelled tokens.
        meaning: What those numbers are, in words.
        tokenizer: The audited model's tokenizer.
    """

    samples: Sequence[Sample]
    nats: Sequence[np.ndarray]
    meaning: str
    tokenizer: PreTrainedTokenizerBase

    def shaded(self, index: int) -> dict[str, Any]:
        """Return a document's `text`, and its tokens' `lengths` in characters and their `nats`.

        The nats are in hundredths, and None for a token that was not scored. Tokens that only
        together make a character count as one, with the sum of their nats.
        """
        sample, scored = self.samples[index], iter(self.nats[index].tolist())
        parts, nats, waiting = [], [], []
        for piece, labelled in zip(
            pieces(self.tokenizer, sample.ids), sample.labelled, strict=True
        ):
            waiting += [next(scored)] if labelled else []
            if piece:
                parts.append(piece)
                nats.append(round(100 * sum(waiting)) if waiting else None)
                waiting = []
        return {"text": "".join(parts), "lengths": list(map(len, parts)), "nats": nats}


def tokens_of(panel: Panel, model: Reading, baseline: Reading | None) -> Tokens | None:
    """Give each token its fall in loss, or its loss if no baseline read the same tokens."""
    samples, nats, meaning = model.samples, model.each, "Loss"
    if not samples or nats is None:
        return None
    if baseline and [s.key for s in baseline.samples] == [s.key for s in samples]:
        nats, meaning = baseline.each - nats, "Fall in loss"
    by_document = np.split(nats, np.cumsum(model.losses["tokens"])[: len(samples) - 1])
    return Tokens(samples, by_document, meaning, panel.audited.tokenizer)


def row_name(row: int) -> str:
    """Return what a page calls an item whose text it lacks, given its place counted from 1."""
    return f"Row {row} of scores.csv"


def _colouring(
    rows: Sequence[Mapping[str, Any]], by: str, cohorts: Sequence[str], taken: Sequence[str]
) -> dict[str, Any]:
    """Colour points as their source's curves are, and cohorts with no colour that a curve has."""
    if by == "cohort" and not taken:
        return {}
    groups = list(cohorts if by == "cohort" else dict.fromkeys(row[by] for row in rows))
    colours = {}
    for scheme in ("light", "dark"):
        palette = label_colours([*taken, *groups], scheme == "dark")
        colours[scheme] = [to_hex(palette[group]) for group in groups]
    return {"by": by, "groups": groups, "colours": colours}


def items_view(
    scores: pd.DataFrame,
    items: Items,
    tokens: Tokens | None,
    listed: Sequence[int] = (),
    taken: Sequence[str] = (),
) -> tuple[Picture, dict[str, Any]]:
    """Return the view of an audit's items, and apart from it their texts or names.

    Args:
        scores: The table of that name.
        items: The items.
        tokens: The documents' tokens; None in an audit of entities.
        listed: The places of items that the page lists elsewhere, which the view always has.
        taken: The labels that have colours elsewhere on the page, in the order of those colours.
    """
    numbers = {
        key: title for key, title in _TITLES.items() if key in scores and scores[key].notna().any()
    }
    height, times, clock = next(iter(numbers)), axis_times(items), items.clock
    labels = items.first_labels
    sources = {f"label {at}": name for at, name in enumerate(labels) if is_grouping(labels[name])}
    table = scores[list(numbers)].map(lambda value: float(f"{value:.6g}"))
    table = table.assign(
        name=[row_name(row + 1) for row in scores.index], cohort=items.cohorts, time=times
    )
    every = records(table.assign(**{key: labels[name] for key, name in sources.items()}))
    texts, size = {}, 0
    drawn = np.random.default_rng(0).permutation(len(every)).tolist()
    for index in list(dict.fromkeys([*listed, *drawn]))[:MOST_POINTS]:
        texts[index] = tokens.shaded(index) if tokens else {"name": items.names[index]}
        size += len(json.dumps([every[index], texts[index]], separators=(",", ":")))
        if size > MOST_BYTES:
            break
    means = trend(times, scores[height].to_numpy()).rename(columns={"value": "y"})
    note = f"Each point is one of the {items.kind}."
    note += " The line joins means over parts of the run." * (len(means) > 1)
    if tokens:
        note += (
            f" Click a point or a row. Where the text is shown, each token is shaded by its "
            f"{tokens.meaning.lower()}: blue if that is positive, orange and underlined if it is "
            "negative, and grey italics if the token was not scored."
        )
    if len(texts) < len(every):
        note += f" These are {len(texts):,} of {len(every):,}, mostly random; scores.csv has all."
    columns = {"name": "Document" if items.kind == DOCUMENTS else "Entity", **sources}
    data = {
        "columns": list({**columns, "cohort": "Cohort", "time": clock.title, **numbers}.items()),
        "x": "time",
        "y": height,
        "text": "text",
        "key": items.kind,
        **coloured(items.order),
        **_colouring(every, next(iter(sources), "cohort"), items.order, taken),
        "dated": clock.kind == "dates",
        "named": clock.kind in ("cohorts", "none"),
        "trend": records(means),
        "rows": [every[index] for index in sorted(texts)],
    }
    private = {
        "shade": tokens.meaning if tokens else "",
        "rows": [texts[at] for at in sorted(texts)],
    }
    when = "" if clock.kind == "none" else ", by when they were last trained on"
    return Picture("items", f"The {items.kind}{when}", note, data), private
