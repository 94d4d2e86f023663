"""Put a table's cohorts in order, by their labels, by its rows or as the user says."""

import math
import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from dateutil.parser import parserinfo

from recency.auditing.inputs.items import NEVER
from recency.auditing.inputs.timeline import DAYS, NUMBERS, Timeline, agree, require_one_unit
from recency.plumbing.errors import RecencyError
from recency.tables.cells import is_missing

_NEVER = r"never([ _-]?(seen|trained))?|un(seen|trained)|not[ _-](seen|trained)|h[eo]ld[ _-]?out"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
_CARDINALS = "one two three four five six seven eight nine ten".split()
_COUNTING = {
    **{word: at for words in (_ORDINALS, _CARDINALS) for at, word in enumerate(words, 1)},
    **dict.fromkeys(("last", "final"), math.inf),
}
_SEASONS = {"spring": 4, "summer": 7, "autumn": 10, "fall": 10}  # winter lies at both ends
_NOT_A_TIME = r"test|val|valid|validation|eval|dev|control"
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
    """Put the cohorts in order, or refuse if their order is in doubt.

    Args:
        cohorts: Each row's label, in the table's order.
        order: The labels as the user listed them, oldest first, if they did.
        date_format: The format of labels that are dates.

    Returns:
        The distinct labels, oldest first, and a phrase that says where that order came from.
    """
    labels = list(dict.fromkeys(cohorts))
    if order:
        return _given(order, labels), "as given"
    if len(labels) == 1 and not is_missing(labels[0]):
        return labels, "there is one trained cohort"
    listed = sum(a != b for a, b in zip(cohorts, cohorts[1:], strict=False)) < len(labels)
    timeline = Timeline(True, date_format)
    try:
        values = np.array([timeline.read(label) for label in labels])
    except ValueError as error:
        if date_format:
            raise RecencyError(
                f"The cohort {error} does not fit --date-format {date_format}."
            ) from None
        _require_natural_order(labels, listed)
        return labels, "as the table's rows list them"
    ways = timeline.readings(values)
    times, kind = values[:, ways[0]], timeline.kind(ways[0])
    if kind == NUMBERS:
        require_one_unit(times, "the column cohort")
    ranked = [labels[at] for at in np.argsort(times)]
    # December may come before January, so there the rows must say the same.
    if not agree(values[:, ways]) or (kind == DAYS and not (listed and ranked == labels)):
        raise RecencyError(f"The cohorts {labels} can be read in more than one order. {_ADVICE}")
    if len(set(times)) < len(times):
        raise RecencyError(f"Two of the cohorts {labels} mean the same. Spell it one way.")
    return ranked, f"their labels, read as {kind}"


def _given(order: Sequence[str], labels: list[str]) -> list[str]:
    keys = [key for key in (label_key(str(label)) for label in order) if key != NEVER]
    by_key = {label_key(label): label for label in labels}
    if sorted(keys) != sorted(by_key):
        raise RecencyError(f"--order should name each of these once: {', '.join(sorted(labels))}.")
    return [by_key[key] for key in keys]


def _require_natural_order(labels: list[str], listed: bool) -> None:
    """Refuse to take the rows' order for time unless the labels say nothing against it."""
    if missing := next(filter(is_missing, labels), None):
        raise RecencyError(
            f"The cohort {missing!r} may mean never seen, or unknown. Write `never` for the former "
            "and remove the rows of the latter; if it is a real cohort, place it with --order."
        )
    if not listed:
        raise RecencyError(
            f"The cohorts {labels} are not numbers or dates, nor listed in turn. {_ADVICE}"
        )
    clues = list(map(_clues, labels))
    if any(_is_later(*pair) for pair in combinations(clues, 2)):
        raise RecencyError(f"The cohorts {labels} seem not to be listed oldest first. {_ADVICE}")
    apart = [label for label in labels if re.fullmatch(_NOT_A_TIME, label, re.I)]
    if apart and any(map(any, clues)):
        raise RecencyError(
            f"The cohort {apart[0]!r} is no time, as the others are. Write `never` for entities "
            "that were not trained on, or place it with --order."
        )


def _clues(label: str) -> list[list[float]]:
    """Return the years, the months and the other numbers that a label holds, in digits or words."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", label.casefold())
    parts = re.findall(r"(?<!\w)-\d+|\d+|[^\W\d_]+", text)
    sign = -1 if {"ago", "bc", "bce"} & set(parts) else 1
    years: list[float] = []
    months: list[float] = []
    numbers: list[float] = []
    for part in parts:
        if part[-1].isdecimal():
            (years if re.fullmatch(r"(19|20)\d\d", part) else numbers).append(sign * int(part))
        elif month := _SEASONS.get(part) or parserinfo().month(part):
            months.append(month)
        elif part in _COUNTING:
            numbers.append(sign * _COUNTING[part])
    return [years, months, numbers]


def _is_later(first: list[list[float]], second: list[list[float]]) -> bool:
    """Say whether the weightiest clue on which two labels differ puts the first one later."""
    pairs = (pair for kind in zip(first, second, strict=True) for pair in zip(*kind, strict=False))
    return next((a > b for a, b in pairs if a != b), False)
