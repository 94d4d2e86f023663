"""Make the picture of an audit's report in which each document or entity is a point."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from recency.auditing.inputs.items import DOCUMENTS
from recency.auditing.inputs.samples import Sample
from recency.auditing.inputs.timeline import DATES
from recency.evidence.results import Result
from recency.report.views import View, coloured, records

MOST_BYTES = 11_000_000  # of one report's points and texts
MOST_POINTS = 10_000
_TREND_PARTS = 20
_TITLES = {
    "imprint": "Imprint, nats a token",
    "control_gap": "Control's loss less the model's",
    "loss_fall": "Fall in loss, nats a token",
    "loss": "Loss, negated",
    "score": "Probe's score",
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
        sample, stream = self.samples[index], DecodeStream(skip_special_tokens=False)
        backend, scored = self.tokenizer.backend_tokenizer, iter(self.nats[index].tolist())
        pieces, nats, waiting = [], [], []
        for token, labelled in zip(sample.ids.tolist(), sample.labelled.tolist(), strict=True):
            waiting += [next(scored)] if labelled else []
            if piece := stream.step(backend, token):
                pieces.append(piece)
                nats.append(round(100 * sum(waiting)) if waiting else None)
                waiting = []
        return {"text": "".join(pieces), "lengths": list(map(len, pieces)), "nats": nats}


class Clock(NamedTuple):
    """What an audit's times are.

    Attributes:
        title: The title of an axis that shows them.
        times: Each item's time, (item,).
        dated: Whether they are seconds since 1970.
        named: Whether they are just places in the order of cohorts, which an axis should name.
    """

    title: str
    times: pd.Series
    dated: bool = False
    named: bool = False


def clock(result: Result, order: list[str]) -> Clock:
    """Return the steps or dates of an audit's items, or else their cohorts' places in `order`."""
    scores = result.tables["scores"]
    read = re.search(r"the column (.*), read as (\w+)$", result.metrics["order_source"], re.S)
    if not read:
        return Clock("Cohort, oldest first", scores["cohort"].map(order.index), named=True)
    return Clock(
        "Date" if read[2] == DATES else read[1].capitalize(), scores["time"], read[2] == DATES
    )


def trend(scores: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the mean time `x`, the mean `y` and its standard `error` in equal parts of the run."""
    timed = scores.dropna(subset="time")
    parts = np.ceil(timed["time"].rank(pct=True) * np.clip(len(timed) // 10, 1, _TREND_PARTS))
    grouped = timed.groupby(parts)
    means = {"x": grouped["time"].mean(), "y": grouped[column].mean()}
    return pd.DataFrame({**means, "error": grouped[column].sem().fillna(0)})


def items_view(result: Result, order: list[str], tokens: Tokens | None, with_text: bool) -> View:
    """Return the view of an audit's items.

    Args:
        result: The audit's metrics and tables.
        order: The cohorts, oldest first.
        tokens: The documents' tokens; None in an audit of entities.
        with_text: Whether the view may hold the documents' texts or the entities' names.
    """
    axis, kind = clock(result, order), result.metrics["items"]
    scores = result.tables["scores"].assign(time=axis.times)
    numbers = {key: title for key, title in _TITLES.items() if key in scores}
    height = next(iter(numbers))
    table = scores[["cohort", "time"]].join(scores[list(numbers)].map(lambda v: float(f"{v:.6g}")))
    if not with_text:
        table["name"] = [f"Row {row + 1} of scores.csv" for row in scores.index]
    elif not tokens:
        table["name"] = scores["entity"]
    shading = tokens if with_text else None
    rows = [row for _, row in sorted(_sample(records(table), shading))]
    note = f"Each point is one of the {kind}, and the line joins means over parts of the run."
    if shading:
        note += (
            f" Click a point or a row to read its text, in which each token is shaded by its "
            f"{shading.meaning.lower()}: blue if that is positive, orange and underlined if it is "
            "negative, and grey italics if the token was not scored."
        )
    if len(rows) < len(scores):
        note += f" These are a random {len(rows):,} of {len(scores):,}; scores.csv has them all."
    columns = {"name": "Document" if kind == DOCUMENTS else "Entity", "cohort": "Cohort"}
    data = {
        "columns": list({**columns, "time": axis.title, **numbers}.items()),
        "x": "time",
        "y": height,
        "text": "text",
        **coloured(order),
        "dated": axis.dated,
        "named": axis.named,
        "shade": shading.meaning if shading else "",
        "trend": records(trend(scores, height)),
        "rows": rows,
    }
    return View("items", f"The {kind}, by when they were last trained on", note, data)


def _sample(
    rows: Sequence[dict[str, Any]], tokens: Tokens | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield rows with their numbers and their shaded texts, in random order, while they fit."""
    size = 0
    for index in np.random.default_rng(0).permutation(len(rows))[:MOST_POINTS].tolist():
        row = rows[index] | (tokens.shaded(index) if tokens else {})
        yield index, row
        text = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
        size += len(text.replace("<", "\\u003c").encode())
        if size > MOST_BYTES:
            return
