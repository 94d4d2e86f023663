"""Read a column of steps or dates, and refuse one that could be read in two ways."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property, lru_cache

import numpy as np
from dateutil import parser

from recency.plumbing.errors import RecencyError

EPOCH = datetime(1970, 1, 1)
UNIX = "%s"
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019]\d{3})+")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d")
_YEAR = re.compile(r"(?<![\d:.+])\d{4}(?!\d)|\d\.\d\d?\.\d{4}")
# dateutil reads GMT+9 as nine hours behind, and other names of zones by the machine's own.
_NAMED_ZONE = re.compile(r"(?:GMT|UTC) ?[-+]\d|:\d\d(?: ?[AP]M)? ?(?!UTC|GMT|[AP]M)[A-Z]{2,5}\b")
# The ranges of 2024, 202401, 20240131 and 20240131083000, and of Unix time from seconds down.
_UNITS = [(1900 * 10**digits + bool(digits), 2100 * 10**digits) for digits in (0, 2, 4, 10)]
_UNITS += [(6 * 10 ** (8 + digits), 22 * 10 ** (8 + digits)) for digits in (0, 3, 6, 9)]


class Timeline:
    """The reader of one column, which holds either numbers or dates.

    Args:
        labels: What goes through the column again, where only that can show which of the day and
            the month comes first.
        date_format: A format for `datetime.strptime`, or `UNIX`. Every label must then have it.
        dated: Whether the column may hold dates, so that 12.2023 may be a month.

    Attributes:
        read: Returns a label's number, or its date in seconds since 1970, or raises `ValueError`.
        has_dates: Whether the labels were dates; None before the first.
    """

    def __init__(
        self, labels: Callable[[], Iterable[str]], date_format: str | None, dated: bool = True
    ) -> None:
        self._labels, self._format, self._dated = labels, date_format, dated
        self._doubtful, self._decimal = "", False
        self.has_dates: bool | None = None
        self.read = lru_cache(100_000)(self._read)

    def _read(self, label: str) -> float:
        is_date = bool(self._format) or not (_NUMBER.fullmatch(label) or _GROUPED.fullmatch(label))
        if self.has_dates not in (None, is_date):
            raise ValueError(label)
        time = self._date(label) if is_date else self._number(label)
        self.has_dates = is_date
        return time

    def _number(self, label: str) -> float:
        if self._dated and re.fullmatch(r"\d\d?\.(19|20)\d\d", label):
            raise ValueError(label)
        if not _NUMBER.fullmatch(label):
            return float(re.sub(r"\D", "", label))
        if _GROUPED.fullmatch(label):
            self._doubtful = label
        elif not label.isdecimal():
            self._decimal = True
        return float(label.replace(",", "."))

    def _date(self, label: str) -> float:
        if self._format == UNIX:
            moment = datetime.fromtimestamp(min(float(label), 1e12), UTC)
        elif self._format:
            moment = datetime.strptime(label, self._format)
        elif not _YEAR.search(label) or _NAMED_ZONE.search(label):
            raise ValueError(label)
        else:
            day_first = bool(_DAY_AND_MONTH.match(label)) and self._day_first
            moment = parser.parse(label, default=EPOCH, dayfirst=day_first)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    @cached_property
    def _day_first(self) -> bool:
        pairs = filter(None, map(_DAY_AND_MONTH.match, self._labels()))
        days = {at for pair in pairs for at in (1, 2) if int(pair[at]) > 12}
        if len(days) != 1:
            raise RecencyError(
                "The dates can be read in more than one way, with the day or the month first. Give "
                "--date-format, such as %d/%m/%Y or %m/%d/%Y."
            )
        return days == {1}

    def require_one_reading(self, times: np.ndarray, where: str) -> None:
        """Refuse the (item,) `times` that were read if they are numbers whose order is in doubt."""
        if self._doubtful and not self._decimal:
            raise RecencyError(
                f"{self._doubtful} in {where} can be read in more than one way, as thousands or as "
                "decimals. Write numbers with no separator of thousands."
            )
        inside = np.array([(low <= times) & (times < high) for low, high in _UNITS])
        if self._dated and not self.has_dates and inside.any(0).all() and inside.any(1).sum() > 1:
            raise RecencyError(
                f"The dates in {where} are in different units, as {times.min():.0f} and "
                f"{times.max():.0f} are. Write them all in one way, such as 2024-01-31."
            )
