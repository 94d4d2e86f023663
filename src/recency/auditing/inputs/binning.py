"""Group dates or steps into cohorts, by the calendar or in equal parts."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from recency.auditing.inputs.items import FEWEST, MOST_COHORTS, check_cohorts
from recency.auditing.inputs.timeline import (
    DATES,
    EPOCH,
    NUMBERS,
    Timeline,
    agree,
    require_one_unit,
)
from recency.plumbing.errors import RecencyError

CALENDAR = ("year", "quarter", "month")
_OWN_COHORTS = 12  # up to this many distinct times, each is a cohort
_PARTS = 3
Bins = str | int | None


@dataclass(frozen=True)
class Binned:
    """Times that have been grouped into cohorts.

    Attributes:
        times: Each item's step, or its date in seconds since 1970, (item,).
        cohorts: Each item's cohort, (item,).
        order: The cohorts, oldest first.
        kind: Whether the times were read as numbers or as dates.
    """

    times: np.ndarray
    cohorts: np.ndarray
    order: list[str]
    kind: str


def check_bins(bins: Bins) -> Bins:
    """Return `bins` as a unit of the calendar, a count or None, and refuse anything else."""
    text = str(bins).strip().lower()
    if bins is None or text in CALENDAR:
        return None if bins is None else text
    if not text.isdecimal() or not 2 <= int(text) <= MOST_COHORTS:
        raise RecencyError(f"--bins should be {', '.join(CALENDAR)}, or 2 to {MOST_COHORTS}.")
    return int(text)


def bin_times(
    timeline: Timeline, values: np.ndarray, bins: Bins, where: str, kind: str, dated: bool = True
) -> Binned:
    """Group times into cohorts, of which one that would be too small joins the next.

    Args:
        timeline: The reader of the column.
        values: What it read, (item, way).
        bins: A unit of the calendar or a number of equal parts. With None, each time is a cohort
            if there are at most twelve, and otherwise there are three parts.
        where: What to call the table in a message.
        kind: What to call its items.
        dated: Whether numbers may stand for dates, rather than only for steps.
    """
    ways = timeline.readings(values)
    calendar = [way for way in ways if timeline.kind(way) == DATES]
    ways = calendar if calendar and isinstance(bins, str) else ways
    times, read_as = values[:, ways[0]], timeline.kind(ways[0])
    if not agree(values[:, ways]) or (isinstance(bins, str) and np.ptp(values[:, ways], 1).any()):
        raise RecencyError(
            f"The times in {where} can be read in more than one way. For dates, give "
            "--date-format, such as %y-%m-%d or %d/%m/%Y. Write numbers with no separator of "
            "thousands and equally many decimals."
        )
    if dated and read_as == NUMBERS:
        require_one_unit(times, where)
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
    """Read numbers as dates: digits such as 20240131, a spreadsheet's days, or Unix time."""
    low, top = sorted_values[0], sorted_values[-1]
    digits = len(f"{low:.0f}")
    # Unix time begins with 19 or 20 only from 2030 on.
    if digits in (6, 8) or (digits in (10, 12, 14) and f"{low:.0f}"[:2] in ("19", "20")):
        with suppress(ValueError):
            return [
                datetime.strptime(f"{v:.0f}", "%Y%m%d%H%M%S"[: digits - 2]) for v in sorted_values
            ]
    with suppress(ValueError, OverflowError):
        if 3000 <= top < 1e5:
            return _moments((sorted_values - 25_569) * 86_400)
        if top >= 1e8 and digits != 14:
            return _moments(sorted_values / 1000 ** max(0, (np.log10(top) - 7.5) // 3))
    raise RecencyError(
        f"The numbers in {where} are not dates. Give --date-format, or --bins a number."
    )
