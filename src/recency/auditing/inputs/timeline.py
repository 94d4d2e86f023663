"""Labels as times. Every way of reading them is kept until a label rules it out.

What is left must agree on one order, so that an ambiguous column is refused rather than guessed.
"""

import re
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
from dateutil import parser as dates
from scipy.stats import rankdata

EPOCH = datetime(1970, 1, 1)
NUMBERS, DATES, DAYS = "numbers", "dates", "days of one year"
_NUMBERED = re.compile(r"(?:([^\W\d]\D*)(\d[\d.,]*?)(\D*))")  # D1, v1.9, week 3 (late)
_SEASONS = {"q1": "Jan", "q2": "Apr", "q3": "Jul", "q4": "Oct", "h1": "Jan", "h2": "Jul"}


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


def _parsed(label: str, day_first: bool, year: int) -> datetime:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dates.UnknownTimezoneWarning)
        return dates.parse(label, default=datetime(year, 1, 1), dayfirst=day_first)


def _date(label: str, day_first: bool) -> float:
    if re.match(r"\d{4}-[\dW]\d-?\d", label):
        try:
            return _seconds(datetime.fromisoformat(label))  # a hundred times faster
        except ValueError:
            pass
    text = _with_month(label)
    if re.fullmatch(r"[-+]?[\d\s]+([.,]\d+)?(e[-+]?\d+)?", text) and not re.fullmatch(
        r"\d{4}", text
    ):
        raise ValueError(label)
    swap = day_first and not re.match(r"\d{4}", text)
    parts = re.match(r"(\d\d?)[-/.](\d\d?)[-/.]", text)
    if parts and int(parts[2 if swap else 1]) > 12:
        raise ValueError(label)  # the parser would swap this one label's day and month
    if (moment := _parsed(text, swap, 4)).year == 4:
        raise ValueError(label)  # it has no year
    return _seconds(moment)


def _with_month(label: str) -> str:
    """A quarter or half as its first month, and `12.2023` or `Dec-23` as dateutil reads them."""
    if found := re.search(r"(?<![a-z])([qh][1-4])|^([1-4])([qh])", label, re.I):
        month = _SEASONS.get((found[1] or found[3] + found[2]).lower(), "?")
        label = f"{month}-{(label[: found.start()] + label[found.end() :]).strip(' -_/,')}"
    if found := re.fullmatch(r"([a-z]{3,9})\.? ?[-/'\u2019]+(\d\d)", label, re.I):
        return f"{found[1]} {dates.parserinfo().convertyear(int(found[2]))}"
    return re.sub(r"^(0?[1-9]|1[0-2])\.((?:19|20)\d\d)$", r"\2-\1", label)


def _day(label: str) -> float:
    if not re.fullmatch(r"(\d\d?\W+)?[a-z]{3,9}\.?( \d\d?)?", label, re.I):
        raise ValueError(label)
    if not dates.parserinfo().month(re.sub(r"[\W\d]", "", label)):
        raise ValueError(label)
    return _seconds(_parsed(label, False, 2000))


_WAYS: list[tuple[str, Callable[[str], float]]] = [
    (NUMBERS, _decimal),
    (NUMBERS, _grouped),
    (NUMBERS, _version),
    (DATES, partial(_date, day_first=False)),
    (DATES, partial(_date, day_first=True)),
    (DAYS, _day),
]


class Timeline:
    """Reads one column. With `yearless`, months and days with no year are read too."""

    def __init__(self, yearless: bool = False) -> None:
        self._open = [at for at, (kind, _) in enumerate(_WAYS) if yearless or kind != DAYS]
        self._frames: set[tuple[str, str]] = set()
        self._dotted = False
        self.read = lru_cache(100_000)(self._read)

    def _read(self, label: str) -> tuple[float, ...]:
        """The label's time under each way. A `ValueError` if no way fits it and those before."""
        found = _NUMBERED.fullmatch(label)
        if len(self._frames) < 2:
            self._frames.add((found[1].casefold(), found[3].casefold()) if found else ("", ""))
        self._dotted |= bool(re.fullmatch(r"\d\d?\.\d{4}", label))
        values = [np.nan] * len(_WAYS)
        for at in list(self._open):
            kind, read = _WAYS[at]
            try:
                if kind == NUMBERS and len(self._frames) > 1:
                    raise ValueError(label)
                values[at] = read(found[2] if found and kind == NUMBERS else label)
            except (ValueError, OverflowError):
                self._open.remove(at)
        if not self._open:
            raise ValueError(label)
        return tuple(values)

    def readings(self, values: np.ndarray) -> list[int]:
        """The ways that remain for the (item, way) `values` of `read`."""
        ways = list(self._open)
        dated = [at for at in ways if _WAYS[at][0] == DATES]
        if self._dotted and dated:  # 12.2023 is a month
            return dated
        if (
            0 in ways and 2 in ways and not (8 * values[:, 0] % 1).any()
        ):  # 0.25 and 0.5 are not versions
            ways.remove(2)
        return ways

    def kind(self, way: int) -> str:
        """`NUMBERS`, `DATES` (in seconds since 1970) or `DAYS`."""
        return _WAYS[way][0]


def agree(values: np.ndarray) -> bool:
    """Whether all columns of (item, way) `values` put the items in one order."""
    ranks = rankdata(values, axis=0)
    return bool((ranks == ranks[:, :1]).all())
