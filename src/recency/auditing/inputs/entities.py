"""Read a user's table of entities and their cohorts."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from recency.auditing.inputs.binning import Bins, bin_times
from recency.auditing.inputs.covariates import as_covariates
from recency.auditing.inputs.items import ENTITIES, NEVER, Clock, Items, check_cohorts
from recency.auditing.inputs.labels import label_key, rank_labels, tidy
from recency.auditing.inputs.timeline import Timeline
from recency.plumbing.errors import RecencyError
from recency.settings.schema import MAX_ENTITIES
from recency.tables.cells import cell_text, check_cell
from recency.tables.reading import TableLike, name_of, read_table
from recency.tables.rows import column_key


def read_columns(source: TableLike, *wanted: str) -> list[tuple[str, ...]]:
    """Return, for each row of a table, the text of its `wanted` columns."""
    keys = list(map(column_key, wanted))
    table = read_table(source, lambda columns: keys[0] in columns, f"the column {wanted[0]}")
    table.require(wanted)
    places, rows = [table.index(key) for key in keys], []
    for line, row in table.rows:
        rows.append(tuple(cell_text(row, place) for place in places))
        for text in rows[-1]:
            check_cell(text, table.path, line)
        if len(rows) > MAX_ENTITIES:
            raise RecencyError(f"{table.path} has over {MAX_ENTITIES:,} entities. Use a sample.")
    return rows


def read_entities(
    source: TableLike,
    order: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
    bins: Bins = None,
    date_format: str | None = None,
) -> Items:
    """Read a table of cohorts, in which an entity counts once, or never if it is in several.

    Args:
        source: A table with the columns entity and cohort.
        order: The cohorts, oldest first; by default their labels must show that.
        covariates: Further columns to adjust for.
        bins: How to group the column cohort, if it holds many dates or steps.
        date_format: The format of cohorts that are dates.
    """
    dropped: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    seen: dict[str, tuple[str, list[str], set[str]]] = {}
    for name, label, *more in read_columns(source, "entity", "cohort", *covariates):
        if not name or not label:
            dropped["no entity or no cohort"] += 1
            continue
        label = spellings.setdefault(label_key(label), tidy(label))
        if label in (labels := seen.setdefault(name.casefold(), (name, more, set()))[2]):
            dropped["repeats an earlier row"] += 1
        labels.add(label)
    kept = [(name, more, min(labels)) for name, more, labels in seen.values() if len(labels) == 1]
    dropped["its entity is in several cohorts"] = sum(
        len(x) for *_, x in seen.values() if len(x) > 1
    )
    cohorts = np.array([label for *_, label in kept], object)
    trained, times = cohorts != NEVER, np.full(len(kept), np.nan)
    if bins and trained.any():
        timeline = Timeline(lambda: cohorts[trained], date_format)
        try:
            times[trained] = [timeline.read(label) for label in cohorts[trained]]
        except (ValueError, OverflowError) as error:
            raise RecencyError(
                "--bins needs dates or steps, written in one way or as --date-format says: "
                f"{error}."
            ) from None
        timeline.require_one_reading(times[trained], name_of(source))
        dated = bool(timeline.has_dates)
        cohorts[trained], ranked = bin_times(times[trained], dated, bins, name_of(source), ENTITIES)
        read_as: Literal["dates", "numbers"] = "dates" if dated else "numbers"
        clock = Clock(
            read_as, "Date" if dated else "Cohort", f"the column cohort, read as {read_as}"
        )
        check_cohorts(Counter(cohorts), name_of(source), ENTITIES)
    else:
        check_cohorts(Counter(cohorts), name_of(source), ENTITIES)
        ranked, whence = rank_labels(list(cohorts[trained]), order, date_format)
        times[trained] = [ranked.index(label) for label in cohorts[trained]]
        clock = Clock("cohorts", "Cohort, oldest first", whence)
    return Items(
        [name for name, *_ in kept],
        cohorts.astype(str),
        ranked if trained.all() else [NEVER, *ranked],
        clock,
        times,
        np.full(len(times), np.nan),
        +dropped,
        covariates=as_covariates(covariates, [more for _, more, _ in kept]),
    )
