"""Read labels as times, keeping every way of reading them until a label rules it out.

What is left must agree on one order, so that an ambiguous column is refused rather than guessed.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
from dateutil import parser as dates
from scipy.stats import rankdata

from recency.plumbing.errors import RecencyError

EPOCH = datetime(1970, 1, 1)
NUMBERS, DATES, DAYS = "numbers", "dates", "days of one year"
_NUMBERED = re.compile(r"(?:([^\W\d]\D*)(\d[\d.,]*?)(\D*))")  # D1, v1.9, week 3 (late)
_SEASONS = {"q1": "Jan", "q2": "Apr", "q3": "Jul", "q4": "Oct", "h1": "Jan", "h2": "Jul"}
# Hours ahead of UTC. Names with several common meanings, such as CST and IST, are left out.
_ZONES = {"UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "JST": 9, "EDT": -4, "EST": -5, "CDT": -5}
_ZONES |= {"MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_ZONE = re.compile(r":\d\d(?:\.\d+)? ?(?:[AaPp][Mm] )?([A-Z]{3,5})\b")
# The ranges of 2024, 202401, 20240131 and 20240131083000, and of Unix time from seconds down.
_UNITS = [(1900 * 10**digits + bool(digits), 2100 * 10**digits) for digits in (0, 2, 4, 10)]
_UNITS += [(6 * 10 ** (8 + digits), 22 * 10 ** (8 + digits)) for digits in (0, 3, 6, 9)]


def _decimal(label: str) -> float:
    if not re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", label, re.I):
        raise ValueError(label)
    return float(label.replace(",", "."))


def _grouped(label: str) -> float:
    if not re.fullmatch(r"\d+|[1-9]\d{0,2}([,. '\u2019]\d{3})+", label):
        raise ValueError(label)
    return float(re.sub(r"\D", "", label))


def _version(label: str) -> float:
    if not re.fullmatch(r"\d{1,4}(\.(0|[1-9]\d?)){0,2}", label):
        raise ValueError(label)
    return sum(int(part) / 100**at for at, part in enumerate(label.split(".")))


def _seconds(moment: datetime) -> float:
    naive = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return (naive - EPOCH).total_seconds()


def _parsed(label: str, first: str, year: int) -> datetime:
    # dateutil reads GMT+9 as POSIX does, nine hours behind, which is never what a log means.
    text = re.sub(r"(?:GMT|UTC) ?([-+]\d[\d:]*)(?: \(.*\))?", r" \1", label)
    return dates.parse(
        text,
        default=datetime(year, 1, 1),
        dayfirst=first == "day",
        yearfirst=first == "year",
        tzinfos=lambda name, offset: offset or 3600 * _ZONES.get(name, 0),
    )


def _date(label: str, first: str) -> float:
    """Read a date in which, if it is three short numbers, the month, day or year comes `first`."""
    if re.match(r"\d{4}-[\dW]\d-?\d", label):
        with suppress(ValueError):
            return _seconds(datetime.fromisoformat(label))  # a hundred times faster
    if crawl := re.fullmatch(r"CC-MAIN-(\d{4})-([0-5]\d)", label, re.I):  # a year and its week
        return _seconds(datetime.fromisocalendar(int(crawl[1]), int(crawl[2]), 1))
    text = _with_month(label)
    if re.fullmatch(r"[-+]?[\d\s]+([.,]\d+)?(e[-+]?\d+)?", text) and not re.fullmatch(
        r"\d{4}", text
    ):
        raise ValueError(label)
    if parts := re.match(r"(\d\d?)[-/.](\d\d?)[-/.](\d+)", text):
        month, day = {"month": (1, 2), "day": (2, 1), "year": (2, 3)}[first]
        # 31/12/23 is a usual way to write a day, and no sign of the year 2031.
        ahead = "-" not in parts[0] and datetime.now().year % 100 < int(parts[1]) <= 31
        no_year = first == "year" and (len(parts[1]) < 2 or ahead)
        if int(parts[month]) > 12 or int(parts[day]) > 31 or no_year:
            raise ValueError(label)  # the parser would take this one label in another order
    elif first == "year" or re.match(r"\d{4}", text):
        first = "month"
    if (moment := _parsed(text, first, 4)).year == 4:
        raise ValueError(label)  # it has no year
    return _seconds(moment)


def _with_month(label: str) -> str:
    """Respell a quarter or half as its first month, and `12.2023` or `Dec-23` for dateutil."""
    if match := re.search(r"(?<![a-z])([qh][1-4])|^([1-4])([qh])", label, re.I):
        month = _SEASONS.get((match[1] or match[3] + match[2]).lower(), "?")
        label = f"{month}-{(label[: match.start()] + label[match.end() :]).strip(' -_/,')}"
    if match := re.fullmatch(r"([a-z]{3,9})\.? ?[-/'\u2019]+(\d\d)", label, re.I):
        return f"{match[1]} {dates.parserinfo().convertyear(int(match[2]))}"
    return re.sub(r"^(0?[1-9]|1[0-2])\.((?:19|20)\d\d)$", r"\2-\1", label)


def _day(label: str) -> float:
    if not re.fullmatch(r"(\d\d?\W+)?[a-z]{3,9}\.?( \d\d?)?", label, re.I):
        raise ValueError(label)
    if not dates.parserinfo().month(re.sub(r"[\W\d]", "", label)):
        raise ValueError(label)
    return _seconds(_parsed(label, "month", 2000))


_Way = tuple[str, Callable[[str], float]]
_WAYS: list[_Way] = [
    (NUMBERS, _decimal),
    (NUMBERS, _grouped),
    (NUMBERS, _version),
    *((DATES, partial(_date, first=first)) for first in ("month", "day", "year")),
    (DAYS, _day),
]


class Timeline:
    """The reader of one column of steps or dates.

    Args:
        yearless: Whether to read months and days that have no year.
        date_format: A format for `datetime.strptime`, which is then the only way to read a label.
    """

    def __init__(self, yearless: bool = False, date_format: str | None = None) -> None:
        self._ways = _WAYS
        if date_format:
            self._ways = [(DATES, lambda text: _seconds(datetime.strptime(text, date_format)))]
        self._open = [at for at, (kind, _) in enumerate(self._ways) if yearless or kind != DAYS]
        self._frames: set[tuple[str, str]] = set()
        self._zones: set[str] = set()
        self._dotted = False
        self.read = lru_cache(100_000)(self._read)

    def _read(self, label: str) -> tuple[float, ...]:
        """Return a label's time under each way; raise `ValueError` if no way fits all so far."""
        numbered = _NUMBERED.fullmatch(label)
        if len(self._frames) < 2:
            self._frames.add(
                (numbered[1].casefold(), numbered[3].casefold()) if numbered else ("", "")
            )
        self._dotted |= bool(re.fullmatch(r"\d\d?\.\d{4}", label))
        self._zones.add(zone[1] if (zone := _ZONE.search(label)) else "UTC")
        if len(self._zones) > 1 and (unknown := self._zones - set(_ZONES)):
            raise RecencyError(
                f"The time zone {min(unknown)} has several meanings, or none that is known, and "
                "other dates are in another zone. Write offsets, as in 2024-01-31T09:00+09:00."
            )
        values = [np.nan] * len(self._ways)
        for at in list(self._open):
            kind, read = self._ways[at]
            try:
                if kind == NUMBERS and len(self._frames) > 1:
                    raise ValueError(label)
                values[at] = read(numbered[2] if numbered and kind == NUMBERS else label)
            except (ValueError, OverflowError):
                self._open.remove(at)
        if not self._open:
            raise ValueError(label)
        return tuple(values)

    def readings(self, values: np.ndarray) -> list[int]:
        """Return the ways that remain for the (item, way) `values` that `read` gave."""
        ways = list(self._open)
        dated = [at for at in ways if self.kind(at) == DATES]
        if self._dotted and dated:  # 12.2023 is a month
            return dated
        if 0 in ways and 2 in ways and not (8 * values[:, 0] % 1).any():
            ways.remove(2)  # 0.25 and 0.5 are not versions
        return ways

    def kind(self, way: int) -> str:
        """Say whether a way gives `NUMBERS`, `DATES` (in seconds since 1970) or `DAYS`."""
        return self._ways[way][0]


def agree(values: np.ndarray) -> bool:
    """Say whether all columns of (item, way) `values` put the items in one order."""
    ranks = rankdata(values, axis=0)
    return bool((ranks == ranks[:, :1]).all())


def require_one_unit(numbers: np.ndarray, where: str) -> None:
    """Refuse (item,) numbers that all look like dates, but in units that do not sort together."""
    inside = np.array([(low <= numbers) & (numbers < high) for low, high in _UNITS])
    if inside.any(0).all() and inside.any(1).sum() > 1:
        raise RecencyError(
            f"The dates in {where} are in different units, as {numbers.min():.0f} and "
            f"{numbers.max():.0f} are. Write them all in one way, such as 2024-01-31."
        )
