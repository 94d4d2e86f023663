"""Date each entity of a list by its last mention in a log of documents."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.entities import read_columns
from recency.auditing.inputs.items import ENTITIES, FEWEST, NEVER, Items, as_covariates
from recency.auditing.inputs.logs import Columns, Log
from recency.auditing.inputs.timeline import NUMBERS
from recency.plumbing.errors import RecencyError
from recency.tables.reading import TableLike, name_of, read_table
from recency.tables.rows import column_key

# Thai, kana and Han are written with no spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowels, which \w lacks
_WORD = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")

Words = tuple[str, ...]


def words(text: str) -> Words:
    """Split a text into words and punctuation, ignoring case, spacing and kinds of apostrophe."""
    return tuple(
        _WORD.findall(unicodedata.normalize("NFC", text).replace("\u2019", "'").casefold())
    )


class Finder:
    """A search for many distinct names at once, each of them given as its `words`."""

    def __init__(self, names: Iterable[Words]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        self._lengths: dict[str, set[int]] = {}
        for name in self._numbers:
            self._lengths.setdefault(name[0], set()).add(len(name))

    def find(self, text: str) -> Iterator[int]:
        """Yield a name's place in the list for each mention of it, even inside a longer name."""
        parts = words(text)
        for at, word in enumerate(parts):
            for length in self._lengths.get(word, ()):
                if at + length <= len(parts) and parts[at : at + length] in self._numbers:
                    yield self._numbers[parts[at : at + length]]


def date_by_mentions(
    entities: TableLike | Sequence[str], documents: TableLike, columns: Columns, bins: Bins
) -> tuple[Items, dict[str, int]]:
    """Stream a log, and return the entities at their last mentions with counts of what was read.

    Args:
        entities: A table with the column entity, or a list of names.
        documents: The log.
        columns: The names of its columns. A covariate is a column of the entities' table, or else
            of the log, at the last mention.
        bins: How to group the times into cohorts.
    """
    table = (
        entities if isinstance(entities, TableLike) else pd.DataFrame({"entity": list(entities)})
    )
    header = read_table(table, lambda keys: "entity" in keys, "the column entity").columns
    named = [name for name in columns.covariates if column_key(name) != "mentions"]
    tabled = [name for name in named if column_key(name) in header]
    logged = [name for name in named if name not in tabled]
    rows = read_columns(table, "entity", *tabled)
    distinct = {words(row[0]): row for row in reversed(rows) if row[0]}
    listed = [distinct[key] for key in sorted(distinct)]
    finder, log = (
        Finder(sorted(distinct)),
        Log(documents, replace(columns, covariates=logged), as_text=True),
    )
    about, rates = [("",) * len(logged)] * len(listed), np.full(len(listed), np.nan)
    counts, groups = np.zeros(len(listed), int), np.zeros(len(listed), int)
    last: dict[int, tuple[float, ...]] = {}
    for _, text, _, time, rate, more in log:
        for number, count in Counter(finder.find(text)).items():
            latest = tuple(map(max, time, last.get(number, time)))
            if number not in last or any(map(float.__gt__, latest, last[number])):
                groups[number], about[number], rates[number] = log.rows, more, rate
            last[number] = latest
            counts[number] += count
    if len(last) < 2 * FEWEST:
        raise RecencyError(
            f"{log.table.path} mentions {len(last)} of the {len(listed):,} entities as whole words,"
            f" and an audit needs {2 * FEWEST}. Spell them as the documents do."
        )
    values = np.array([last[number] for number in sorted(last)])
    binned = bin_times(log.timeline, values, bins, name_of(documents), ENTITIES, log.dated)
    seen, times = counts > 0, np.full(len(listed), np.nan)
    cohorts = np.full(len(listed), NEVER, object)
    cohorts[seen], times[seen] = binned.cohorts, binned.times
    kept = np.ones_like(seen) if (~seen).sum() >= FEWEST else seen
    listed = [(*listed[number], *about[number]) for number in np.flatnonzero(kept)]
    dropped = {
        "never mentioned": int((~kept).sum()),
        "no entity, or a repeat": len(rows) - len(kept),
    }
    items = Items(
        [row[0] for row in listed],
        cohorts[kept].astype(str),
        [NEVER] * bool((kept & ~seen).any()) + binned.order,
        f"each entity's last mention, by {log.source(binned.kind)}",
        times[kept],
        log.dropped + Counter(dropped),
        covariates={
            "mentions": counts[kept],
            **as_covariates([*tabled, *logged], [r[1:] for r in listed]),
        },
        groups=groups[kept],
        end=max(log.end, binned.times.max()) if binned.kind == NUMBERS and not log.dated else None,
    ).at_rates(list(times[kept, None]), list(rates[kept, None]), "the log")
    return items, {"rows": log.rows, "mentions": int(counts.sum())}
