"""Turn years and dates into the centuries, decades and years that the paper trains on."""

import re
from functools import lru_cache

_FIRST_SERIAL = 3000  # a smaller number is a year, and a larger one a spreadsheet's count of days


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
    text = text.replace("\u2212", "-").lstrip("'")
    if match := re.fullmatch(r"(\d{1,2})(?:st|nd|rd|th) century( BC)?", text, re.I):
        return era(int(match[1]) * (-100 if match[2] else 100))
    if match := re.fullmatch(r"(-?\d{2,3}0)s", text):
        return era(int(match[1]) + (1 if int(match[1]) < 2000 else 0))
    if re.fullmatch(r"-?\d(\.\d+)?E\+?0*[0-3]", text, re.I):
        return era(round(float(text)))
    text = re.sub(r"^(-?\d)[,. '\u2019](\d{3})(?!\d)", r"\1\2", text)  # 1,961 is no fraction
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
