"""Date each entity of a list by its last mention in a log of documents."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.covariates import as_covariates
from recency.auditing.inputs.entities import read_columns
from recency.auditing.inputs.items import ENTITIES, FEWEST, NEVER, Items
from recency.auditing.inputs.logs import Columns, Log
from recency.corpus.copies import Words, joined, words
from recency.plumbing.errors import RecencyError
from recency.tables.reading import TableLike, read_table
from recency.tables.rows import column_key

_LARGEST_BLOCK = 0.1  # of the names; a larger one would fill half of a fold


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


def as_table(entities: TableLike | Sequence[str]) -> TableLike:
    """Return a list of names as a table, and a table as it is."""
    return entities if isinstance(entities, TableLike) else pd.DataFrame({"entity": list(entities)})


def log_columns(entities: TableLike, columns: Columns) -> Columns:
    """Return the columns to read in the log: of the covariates, those that `entities` lacks."""
    header = read_table(entities, lambda keys: "entity" in keys, "the column entity").columns
    logged = [name for name in columns.covariates if column_key(name) not in (*header, "mentions")]
    return replace(columns, covariates=logged, kept=())


def date_by_mentions(
    entities: TableLike, log: Log, covariates: Sequence[str], bins: Bins
) -> tuple[Items, dict[str, int]]:
    """Stream a log, and return the entities at their last mentions with counts of what was read.

    Args:
        entities: A table with the column entity.
        log: The log, not yet read, with the columns of `log_columns`.
        covariates: Columns of the entities' table, or else of the log, at the last mention.
        bins: How to group the times into cohorts.
    """
    if not log.column:
        raise RecencyError(
            f"{log.table.path} has no column step or date, by which to date the entities. Name one "
            "with --step-column or --date-column."
        )
    logged = list(log.columns.covariates)
    tabled = [name for name in covariates if name not in logged and column_key(name) != "mentions"]
    rows = read_columns(entities, "entity", *tabled)
    distinct = {words(row[0]): row for row in reversed(rows) if row[0]}
    listed, finder = [distinct[key] for key in sorted(distinct)], Finder(sorted(distinct))
    about = [("",) * len(logged) for _ in listed]
    first, times, rates = np.full((3, len(listed)), np.nan)
    counts, groups = np.zeros((2, len(listed)), int)
    links: set[tuple[int, int]] = set()
    for row in log:
        found = Counter(finder.find(row.text))
        links.update((min(found), number) for number in found)
        for number, count in found.items():
            if not row.time <= times[number]:
                times[number], rates[number] = row.time, row.rate
                groups[number], about[number] = log.rows, row.labels
            first[number] = np.fmin(first[number], row.time)
            counts[number] += count
    if (seen := counts > 0).sum() < 2 * FEWEST:
        raise RecencyError(
            f"{log.table.path} mentions {seen.sum()} of the {len(listed):,} entities as whole "
            f"words, and an audit needs {2 * FEWEST}. Spell them as the documents do."
        )
    log.require_one_reading(times[seen])
    cohorts, dated = np.full(len(listed), NEVER, object), log.clock.kind == "dates"
    cohorts[seen], order = bin_times(times[seen], dated, bins, str(log.table.path), ENTITIES)
    kept = np.ones_like(seen) if (~seen).sum() >= FEWEST else seen
    groups[~seen] = -1 - np.arange((~seen).sum())
    blocks = joined(len(listed), links)
    if np.bincount(blocks).max() > _LARGEST_BLOCK * len(listed):
        blocks = groups  # A few common names can chain all the documents together.
    listed = [(*listed[number], *about[number]) for number in np.flatnonzero(kept)]
    dropped = {
        "never mentioned": int((~kept).sum()),
        "no entity, or a repeat": len(rows) - len(kept),
    }
    items = Items(
        [row[0] for row in listed],
        cohorts[kept].astype(str),
        order if seen[kept].all() else [NEVER, *order],
        log.clock._replace(source=f"each entity's last mention, by {log.clock.source}"),
        times[kept],
        rates[kept],
        log.dropped + Counter(dropped),
        covariates={
            "mentions": counts[kept],
            **as_covariates([*tabled, *logged], [row[1:] for row in listed]),
        },
        groups=groups[kept],
        blocks=blocks[kept],
        starts=first[kept],
        stages=log.stages,
    )
    return items, {"rows": log.rows, "mentions": int(counts.sum())}
