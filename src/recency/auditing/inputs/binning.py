"""Group dates or steps into cohorts, by the calendar or in equal parts."""

from collections import Counter
from datetime import datetime, timedelta

import numpy as np

from recency.auditing.inputs.items import DOCUMENTS, FEWEST, MOST_COHORTS, check_cohorts
from recency.auditing.inputs.timeline import EPOCH
from recency.plumbing.errors import RecencyError

CALENDAR = ("year", "quarter", "month")
_OWN_COHORTS = 12  # up to this many distinct times, each is a cohort
_PARTS = 3
Bins = str | int | None


def check_bins(bins: Bins) -> Bins:
    """Return `bins` as a unit of the calendar, a count or None, and refuse anything else."""
    text = str(bins).strip().lower()
    if bins is None or text in CALENDAR:
        return None if bins is None else text
    if not text.isdecimal() or not 2 <= int(text) <= MOST_COHORTS:
        raise RecencyError(f"--bins should be {', '.join(CALENDAR)}, or 2 to {MOST_COHORTS}.")
    return int(text)


def bin_times(
    times: np.ndarray, dated: bool, bins: Bins, where: str, kind: str
) -> tuple[np.ndarray, list[str]]:
    """Group times into cohorts, of which one that would be too small joins the next.

    Args:
        times: Each item's step, or its date in seconds since 1970, (item,).
        dated: Whether they are dates.
        bins: A unit of the calendar or a number of equal parts. With None, each time is a cohort
            if there are at most twelve, and otherwise there are three parts.
        where: What to call the table in a message.
        kind: What to call its items.

    Returns:
        Each item's cohort, (item,), and the cohorts, oldest first.
    """
    distinct, back, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if isinstance(bins, str):
        if not dated:
            raise RecencyError(
                f"The times in {where} are numbers, which have no {bins}. Give --bins a number. If "
                "they are dates, give --date-format, such as %Y%m%d, or %s for Unix time."
            )
        names = keys = [_period(moment, bins) for moment in _moments(distinct)]
    else:
        names = time_texts(distinct, dated)
        parts = bins or (0 if len(distinct) <= _OWN_COHORTS else _PARTS)
        middles = (np.cumsum(sizes) - sizes / 2) * parts // len(times)
        keys = list(map(str, middles)) if parts else names
    spans = _spans(keys, sizes)
    order = [" to ".join(dict.fromkeys([names[span[0]], names[span[-1]]])) for span in spans]
    cohorts = np.repeat(order, list(map(len, spans)))[back]
    if len(order) > 1 or kind != DOCUMENTS:  # Documents of one time can still be audited.
        check_cohorts(Counter(cohorts.tolist()), where, kind)
    return cohorts, order


def _spans(keys: list[str], sizes: np.ndarray) -> list[range]:
    starts, held = [0], 0
    for at, size in enumerate(sizes):
        if held >= FEWEST and keys[at] != keys[at - 1]:
            starts, held = [*starts, at], 0
        held += size
    starts = starts[:-1] if held < FEWEST and len(starts) > 1 else starts
    return list(map(range, starts, [*starts[1:], len(sizes)]))


def _moments(seconds: np.ndarray) -> list[datetime]:
    return [EPOCH + timedelta(seconds=float(value)) for value in seconds]


def time_texts(times: np.ndarray, dated: bool) -> list[str]:
    """Write (item,) times as numbers, or as dates in UTC."""
    if not dated:
        return [f"{value:.15g}" for value in times]
    return [str(moment).removesuffix(" 00:00:00") for moment in _moments(times)]


def _period(moment: datetime, unit: str) -> str:
    within = {"quarter": f"-Q{(moment.month + 2) // 3}", "month": f"-{moment.month:02}"}
    return f"{moment.year}{within.get(unit, '')}"
