"""Put a table's cohorts in order, by their labels or as the user says."""

import re
from collections.abc import Sequence

import numpy as np

from recency.auditing.inputs.items import NEVER
from recency.auditing.inputs.timeline import Timeline
from recency.plumbing.errors import RecencyError
from recency.tables.cells import is_missing

_NEVER = r"never([ _-]?(seen|trained))?|un(seen|trained)|not[ _-](seen|trained)|h[eo]ld[ _-]?out"
_NUMBERED = re.compile(r"([^\W\d]\D*)(\d[\d.,]*?)(\D*)")  # D1, v1.9, week 3 (late)
_BACKWARDS = re.compile(r"\b(ago|before|bce?)\b|^\w-$")  # 2 years ago, T-1
_ADVICE = "Give them oldest first, as in --order first,second."


def tidy(label: str) -> str:
    """Strip what a spreadsheet adds to a label, and give the never-seen cohort one spelling."""
    if re.fullmatch(_NEVER, label, re.I):
        return NEVER
    return re.sub(r"(?<=\d)[ T]00:00:00$|(?<=^\d)[.,]0$|(?<=^\d{4})[.,]0$", "", label)


def label_key(label: str) -> str:
    """Return a key that is the same for all spellings of one cohort's label."""
    return tidy(" ".join(label.split())).casefold()


def rank_labels(
    cohorts: Sequence[str], order: Sequence[str] | None, date_format: str | None = None
) -> tuple[list[str], str]:
    """Put the cohorts in order, or refuse if their labels have no order of their own.

    Args:
        cohorts: Each row's label.
        order: The labels as the user listed them, oldest first, if they did.
        date_format: The format of labels that are dates.

    Returns:
        The distinct labels, oldest first, and a phrase that says where that order came from.
    """
    labels = list(dict.fromkeys(cohorts))
    if order:
        return _given(order, labels), "as given"
    if missing := next(filter(is_missing, labels), None):
        raise RecencyError(
            f"The cohort {missing!r} may mean never seen, or unknown. Write `never` for the former "
            "and remove the rows of the latter; if it is a real cohort, place it with --order."
        )
    if len(labels) == 1:
        return labels, "there is one trained cohort"
    varying = labels if date_format else _numbers_within(labels)
    timeline = Timeline(lambda: varying, date_format)
    try:
        times = np.array(list(map(timeline.read, varying)))
    except (ValueError, OverflowError):
        cause = f"do not fit {date_format}" if date_format else "have no order of their own"
        raise RecencyError(
            f"The cohorts {labels} {cause}. {_ADVICE} For dates, --date-format does too."
        ) from None
    timeline.require_one_reading(times, "the column cohort")
    if not timeline.has_dates and _may_be_versions(varying, times):
        raise RecencyError(f"The cohorts {labels} can be read in more than one order. {_ADVICE}")
    if len(set(times)) < len(times):
        raise RecencyError(f"Two of the cohorts {labels} mean the same. Spell it one way.")
    kind = "dates" if timeline.has_dates else "numbers"
    return [labels[at] for at in np.argsort(times)], f"their labels, read as {kind}"


def _given(order: Sequence[str], labels: list[str]) -> list[str]:
    keys = [key for key in (label_key(str(label)) for label in order) if key != NEVER]
    by_key = {label_key(label): label for label in labels}
    if sorted(keys) != sorted(by_key):
        raise RecencyError(f"--order should name each of these once: {', '.join(sorted(labels))}.")
    return [by_key[key] for key in keys]


def _numbers_within(labels: list[str]) -> list[str]:
    """Return just the numbers of labels that differ in one number, and other labels as they are."""
    parts = [found for label in labels if (found := _NUMBERED.fullmatch(label.casefold()))]
    frames = {(found[1], found[3]) for found in parts}
    if len(parts) < len(labels) or len(frames) > 1 or any(map(_BACKWARDS.search, min(frames))):
        return labels
    return [found[2] for found in parts]


def _may_be_versions(numbers: list[str], values: np.ndarray) -> bool:
    """Say whether decimals, such as 1.9 and 1.10, have another order as numbers of versions."""
    if not (8 * values % 1).any() or not all(re.fullmatch(r"\d+(\.\d+)?", n) for n in numbers):
        return False  # 0.25 and 0.5 are not versions
    versions = [tuple(map(int, number.split("."))) for number in numbers]
    return sorted(versions) != [versions[at] for at in np.argsort(values)]
