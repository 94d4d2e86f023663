"""Turn years and dates into the centuries, decades and years that the paper trains on."""

import re
from functools import lru_cache

from recency.plumbing.errors import RecencyError

_FIRST_SERIAL = 3000  # a smaller number is a year, and a larger one a spreadsheet's count of days


class YearColumn:
    """Refuses a column whose bare numbers would be read as years and as a spreadsheet's days.

    Beside 4558, which is a day in 1912, the number 2535 may be a day in 1906 or a year.
    """

    def __init__(self, path: object, name: str) -> None:
        self._path, self._name = path, name
        self._first: dict[bool, str] = {}

    def notice(self, text: str, line: object) -> None:
        """Take in one cell, and raise a `RecencyError` if an earlier one was of the other kind."""
        if re.fullmatch(r"\d{1,5}(\.\d+)?", number := _tidy(text)):
            self._first.setdefault(float(number) >= _FIRST_SERIAL, f"{text} on line {line}")
        if len(self._first) > 1:
            raise RecencyError(
                f"{self._path}: {self._name} has {self._first[True]}, which is a spreadsheet's "
                f"count of days, and {self._first[False]}, which may be a year or such a count. "
                "Write the whole column as years, or as dates such as 1912-06-23."
            )


def _tidy(text: str) -> str:
    text = text.replace("\u2212", "-").lstrip("'")
    return re.sub(r"^(-?\d)[,. '\u2019](\d{3})(?![\dE])", r"\1\2", text, flags=re.I)  # as 1,961


def era(year: int) -> str:
    """Name a year by its century up to 1900, by its decade up to 1999, and then by itself."""
    if year >= 2000:
        return str(year)
    if year > 1900:
        return f"{year // 10 * 10}s"
    century = max(1, (abs(year) + 99) // 100)
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(century % 10, "th")
    if 11 <= century % 100 <= 13:
        suffix = "th"
    return f"{century}{suffix} century" + (" BC" if year < 0 else "")


@lru_cache(maxsize=100_000)
def read_era(text: str) -> str | None:
    """Return the era of a year, date or era as someone typed it, or None for any other text."""
    text = _tidy(text)
    if match := re.fullmatch(r"(\d{1,2})(?:st|nd|rd|th) century( BC)?", text, re.I):
        return era(int(match[1]) * (-100 if match[2] else 100))
    if match := re.fullmatch(r"(-?\d{2,3}0)s", text):
        return era(int(match[1]) + (1 if int(match[1]) < 2000 else 0))
    if re.fullmatch(r"-?\d(\.\d+)?E\+?0*[0-3]", text, re.I):
        return era(round(float(text)))
    if match := re.fullmatch(r"(.+?),? ?(B\.?C\.?(?:E\.?)?|A\.?D\.?|C\.?E\.?)", text, re.I):
        year = _year(match[1].strip(), shortest=1)
        return None if year is None else era(-abs(year) if match[2][0] in "Bb" else year)
    if re.fullmatch(r"\d{4,5}(\.\d+)?", text) and float(text) >= _FIRST_SERIAL:
        from openpyxl.utils.datetime import from_excel

        return era(from_excel(float(text)).year)
    return None if (year := _year(text)) is None else era(year)


def _year(text: str, shortest: int = 4) -> int | None:
    """Read a bare number as a year, or a date's year if it has at least `shortest` digits."""
    if match := re.fullmatch(r"(?:c\.? ?)?([-+]?\d{1,4})(?:[.,]0+|\?)?", text, re.I):
        return int(match[1])
    if match := re.match(r"(-?\d{4})[-/.]\d\d?[-/.]\d\d?", text):
        return int(match[1])
    day_and_month = r"(?:\d\d?[-/. ]+\w+|[A-Za-z]+\.? \d\w*)[-/., ]+"
    match = re.match(rf"{day_and_month}(\d{{{shortest},4}})\b", text)
    return int(match[1]) if match else None
