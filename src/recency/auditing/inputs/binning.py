"""Dates or steps -> cohorts, by the calendar or in equal parts."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from recency.auditing.inputs.items import FEWEST, MOST_COHORTS, check_cohorts
from recency.auditing.inputs.timeline import DATES, EPOCH, Timeline, agree
from recency.plumbing.errors import RecencyError

CALENDAR = ("year", "quarter", "month")
_OWN_COHORTS = 12  # up to this many distinct times, each is a cohort
_PARTS = 3
Bins = str | int | None


@dataclass(frozen=True)
class Binned:
    """(item,) times and cohorts, the cohorts' order, and how the times were read."""

    times: np.ndarray
    cohorts: np.ndarray
    order: list[str]
    kind: str


def check_bins(bins: Bins) -> Bins:
    """`bins` as a unit of the calendar, a count, or None."""
    text = str(bins).strip().lower()
    if bins is None or text in CALENDAR:
        return None if bins is None else text
    if not text.isdecimal() or not 2 <= int(text) <= MOST_COHORTS:
        raise RecencyError(f"--bins should be {', '.join(CALENDAR)}, or 2 to {MOST_COHORTS}.")
    return int(text)


def bin_times(
    timeline: Timeline, values: np.ndarray, bins: Bins, where: str, kind: str, dated: bool = True
) -> Binned:
    """`values` is (item, way), from `timeline`. Without `dated`, numbers are steps and not dates.

    A cohort that would be too small joins the next one.
    """
    ways = timeline.readings(values)
    calendar = [way for way in ways if timeline.kind(way) == DATES]
    ways = calendar if calendar and isinstance(bins, str) else ways
    times, read_as = values[:, ways[0]], timeline.kind(ways[0])
    if not agree(values[:, ways]) or (isinstance(bins, str) and np.ptp(values[:, ways], 1).any()):
        raise RecencyError(
            f"The times in {where} can be read in more than one way. Write dates as 2024-01-31, "
            "and numbers with no separator of thousands and equally many decimals."
        )
    distinct, back, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if isinstance(bins, str):
        if read_as != DATES and not dated:
            raise RecencyError(
                f"Steps have no {bins}. Give --bins a number, or name a date column."
            )
        moments = _moments(distinct) if read_as == DATES else _from_numbers(distinct, where)
        names = keys = [_period(moment, bins) for moment in moments]
    else:
        names = _texts(distinct, read_as)
        parts = bins or (0 if len(distinct) <= _OWN_COHORTS else _PARTS)
        middles = (np.cumsum(sizes) - sizes / 2) * parts // len(times)
        keys = list(map(str, middles)) if parts else names
    spans = _spans(keys, sizes)
    order = [" to ".join(dict.fromkeys([names[span[0]], names[span[-1]]])) for span in spans]
    cohorts = np.repeat(order, list(map(len, spans)))[back]
    check_cohorts(Counter(cohorts.tolist()), where, kind)
    return Binned(times, cohorts, order, read_as)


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


def _texts(distinct: np.ndarray, read_as: str) -> list[str]:
    if read_as != DATES:
        return [f"{value:.15g}" for value in distinct]
    return [str(moment).removesuffix(" 00:00:00") for moment in _moments(distinct)]


def _period(moment: datetime, unit: str) -> str:
    within = {"quarter": f"-Q{(moment.month + 2) // 3}", "month": f"-{moment.month:02}"}
    return f"{moment.year}{within.get(unit, '')}"


def _from_numbers(sorted_values: np.ndarray, where: str) -> list[datetime]:
    """The largest says what they count: a spreadsheet's days, 20240131, or Unix time."""
    low, top = sorted_values[0], sorted_values[-1]
    try:
        if 3000 <= top < 1e5:
            return _moments((sorted_values - 25_569) * 86_400)
        if low >= 1e5 and top < 3e7:
            return [datetime.strptime(f"{v:.0f}01"[:8], "%Y%m%d") for v in sorted_values]
        if top >= 1e8:
            return _moments(sorted_values / 1000 ** max(0, (np.log10(top) - 7.5) // 3))
    except (ValueError, OverflowError):
        pass
    raise RecencyError(f"The numbers in {where} are not dates. Give --bins a number.")
