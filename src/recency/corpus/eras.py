"""Years as the answers that the paper trains on."""

import re
from functools import lru_cache


def era(year: int) -> str:
    """A century up to 1900, a decade for the rest of the 1900s, the year itself from 2000."""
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
    """The era of a year, date or era as someone typed it, or None if it is none of them."""
    text = text.replace("\u2212", "-").lstrip("'")
    if found := re.fullmatch(r"(\d{1,2})(?:st|nd|rd|th) century( BC)?", text, re.I):
        return era(int(found[1]) * (-100 if found[2] else 100))
    if found := re.fullmatch(r"(-?\d{2,3}0)s", text):
        return era(int(found[1]) + (1 if int(found[1]) < 2000 else 0))
    if re.fullmatch(r"-?\d(\.\d+)?E\+?0*[0-3]", text, re.I):
        return era(round(float(text)))
    text = re.sub(r"^(-?\d)[,. '\u2019](\d{3})(?!\d)", r"\1\2", text)  # 1,961 is no fraction
    if found := re.fullmatch(r"(?:c\.? ?)?([-+]?\d{1,4})(?:[.,]0+|\?)? ?(BCE?|AD|CE)?", text, re.I):
        year = int(found[1])
        return era(-abs(year) if (found[2] or "").upper().startswith("B") else year)
    if found := re.match(r"(-?\d{4})[-/.]\d\d?[-/.]\d\d?", text):
        return era(int(found[1]))
    if found := re.match(r"(?:\d\d?[-/. ]+\w+|[A-Za-z]+\.? \d\w*)[-/., ]+(\d{4})\b", text):
        return era(int(found[1]))
    return None
