"""The order of cohorts, from their labels or from the user, and where it came from."""

import re
from collections.abc import Sequence

import numpy as np
from dateutil.parser import parserinfo

from recency.auditing.inputs.items import NEVER
from recency.auditing.inputs.timeline import DAYS, Timeline, agree
from recency.plumbing.errors import RecencyError
from recency.tables import is_missing

_NEVER = r"never([ _-]?(seen|trained))?|un(seen|trained)|not[ _-](seen|trained)|h[eo]ld[ _-]?out"
_TIME_WORDS = r"\b(spring|summer|autumn|fall|winter|ago)\b|^[-+]?\d|\d{4}"
_ADVICE = "Give them oldest first, as in --order first,second."


def tidy(label: str) -> str:
    """A label without what a spreadsheet adds, and one spelling for the never-seen cohort."""
    if re.fullmatch(_NEVER, label, re.I):
        return NEVER
    return re.sub(r"(?<=\d)[ T]00:00:00$|(?<=^\d)[.,]0$|(?<=^\d{4})[.,]0$", "", label)


def label_key(label: str) -> str:
    """Equal for two spellings of one cohort."""
    return tidy(" ".join(label.split())).casefold()


def rank_labels(cohorts: Sequence[str], order: Sequence[str] | None) -> tuple[list[str], str]:
    """The distinct labels among the rows' `cohorts`, oldest first, and what put them so."""
    labels = list(dict.fromkeys(cohorts))
    if order:
        return _given(order, labels), "as given"
    if len(labels) == 1 and not is_missing(labels[0]):
        return labels, "there is one trained cohort"
    listed = sum(a != b for a, b in zip(cohorts, cohorts[1:], strict=False)) < len(labels)
    timeline = Timeline(yearless=True)
    try:
        values = np.array([timeline.read(label) for label in labels])
    except ValueError:
        _require_plain_names(labels, listed)
        return labels, "as the table's rows list them"
    ways = timeline.readings(values)
    times, kind = values[:, ways[0]], timeline.kind(ways[0])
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


def _require_plain_names(labels: list[str], listed: bool) -> None:
    """The rows' order stands for time only where the labels do not try to."""
    if missing := next(filter(is_missing, labels), None):
        raise RecencyError(
            f"The cohort {missing!r} may mean never seen, or unknown. Write `never` for the former "
            "and remove the rows of the latter; if it is a real cohort, place it with --order."
        )
    months = (parserinfo().month(word) for label in labels for word in re.findall(r"\w+", label))
    numbered = sum(bool(re.search(r"\d", label)) for label in labels)
    if numbered > 1 or any(months) or any(re.search(_TIME_WORDS, x, re.I) for x in labels):
        raise RecencyError(
            f"The cohorts {labels} look like times, and cannot all be read in one way. {_ADVICE} "
            "Write `never` for entities that were not trained on."
        )
    if not listed:
        raise RecencyError(
            f"The cohorts {labels} are not numbers or dates, nor listed in turn. {_ADVICE}"
        )
