"""A user's entities, their cohorts, and the order of those."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from dateutil import parser as dates

from recency.errors import RecencyError
from recency.recipe.schema import MAX_ENTITIES
from recency.tables import cell_text, check_cell, read_table

NEVER = "never seen"
FEWEST = 10
MOST_COHORTS = 100


@dataclass(frozen=True)
class Entities:
    """Distinct names, with (entity,) `cohorts` and the rows `dropped`, by reason."""

    names: list[str]
    cohorts: np.ndarray
    order: list[str]  # oldest first, after NEVER if there is such a cohort
    dropped: Counter[str]


def read_columns(path: Path, *wanted: str) -> list[tuple[str, ...]]:
    """The text of the `wanted` columns of each row of a table."""
    table = read_table(
        path, lambda columns: set(wanted) <= set(columns), f"the columns {' and '.join(wanted)}"
    )
    places, rows = [table.index(name) for name in wanted], []
    for line, row in table.rows:
        rows.append(tuple(cell_text(row, place) for place in places))
        for text in rows[-1]:
            check_cell(text, path, line)
        if len(rows) > MAX_ENTITIES:
            raise RecencyError(f"{path} has over {MAX_ENTITIES:,} entities. Use a sample of them.")
    return rows


def read_entities(path: Path, order: Sequence[str] | None = None) -> Entities:
    """An entity counts once, and not at all if it is in several cohorts."""
    dropped: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    seen: dict[str, tuple[str, set[str]]] = {}
    for name, label in read_columns(path, "entity", "cohort"):
        if not name or not label:
            dropped["no entity or no cohort"] += 1
            continue
        label = spellings.setdefault(_key(label), _tidy(label))
        if label in (labels := seen.setdefault(name.casefold(), (name, set()))[1]):
            dropped["repeats an earlier row"] += 1
        labels.add(label)
    kept = [(name, *labels) for name, labels in seen.values() if len(labels) == 1]
    dropped["its entity is in several cohorts"] = sum(
        len(x) for _, x in seen.values() if len(x) > 1
    )
    cohorts = [label for _, label in kept]
    sizes = Counter(cohorts)
    if not 2 <= len(sizes) <= MOST_COHORTS:
        raise RecencyError(f"{path} has {len(sizes)} cohorts. Group it into 2 to {MOST_COHORTS}.")
    for label, size in sizes.items():
        if size < FEWEST:
            raise RecencyError(
                f"Cohort {label!r} has {size} distinct entities. Give it {FEWEST} or more, or "
                "merge it into another."
            )
    trained = [label for label in cohorts if label != NEVER]
    ranked = _given(order, set(trained)) if order else _inferred(trained)
    return Entities(
        [n for n, _ in kept], np.array(cohorts), [NEVER] * (NEVER in sizes) + ranked, +dropped
    )


def _tidy(label: str) -> str:
    if re.fullmatch(r"never([ _-]seen)?|unseen", label, re.I):
        return NEVER
    return re.sub(r"(?<=\d)[ T]00:00:00$|(?<=^\d)[.,]0$|(?<=^\d{4})[.,]0$", "", label)


def _key(label: str) -> str:
    return _tidy(" ".join(label.split())).casefold()


def _given(order: Sequence[str], labels: set[str]) -> list[str]:
    keys = [key for key in (_key(str(label)) for label in order) if key != NEVER]
    by_key = {_key(label): label for label in labels}
    if sorted(keys) != sorted(by_key):
        raise RecencyError(f"--order should name each of these once: {', '.join(sorted(labels))}.")
    return [by_key[key] for key in keys]


def _inferred(cohorts: list[str]) -> list[str]:
    labels = list(dict.fromkeys(cohorts))
    advice = "Give them oldest first, as in --order first,second."
    readings = set()
    for read in (_number, _grouped, _numbered(labels), _date(True), _date(False)):
        try:
            values = [read(label) for label in labels]
        except (ValueError, OverflowError):
            continue
        if len(set(values)) < len(values):
            raise RecencyError(f"Two of the cohorts {labels} mean the same. Spell it one way.")
        readings.add(tuple(label for _, label in sorted(zip(values, labels, strict=True))))
    if len(readings) > 1:
        raise RecencyError(f"The cohorts {labels} can be read in more than one order. {advice}")
    if readings:
        return list(readings.pop())
    if sum(a != b for a, b in zip(cohorts, cohorts[1:], strict=False)) >= len(labels):
        raise RecencyError(
            f"The cohorts {labels} are not numbers or dates, nor listed one after another. {advice}"
        )
    return labels


def _number(label: str) -> float:
    if not re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", label, re.I):
        raise ValueError(label)
    return float(label.replace(",", "."))


def _grouped(label: str) -> int:
    if not re.fullmatch(r"\d+|[1-9]\d{0,2}([,. '\u2019]\d{3})+", label):
        raise ValueError(label)
    return int(re.sub(r"\D", "", label))


def _numbered(labels: list[str]) -> Any:
    """D1, D2, D10: one number in otherwise equal text."""
    alike = len({re.sub(r"\d+", "0", label.casefold()) for label in labels}) == 1

    def read(label: str) -> int:
        found = re.fullmatch(r"[^\W\d]\D*(\d+)\D*", label)
        if not (alike and found):
            raise ValueError(label)
        return int(found[1])

    return read


def _date(day_first: bool) -> Any:
    def read(label: str) -> datetime:
        dated = re.search(r"\d{4}|\d+[-/.]\w+[-/.]\d", label)
        if not dated or re.fullmatch(r"[-+]?\d+([.,]\d+)?", label):
            raise ValueError(label)
        swap = day_first and not re.match(r"\d{4}", label)
        parts = re.match(r"(\d\d?)[-/.](\d\d?)[-/.]", label)
        if parts and int(parts[2 if swap else 1]) > 12:
            raise ValueError(label)  # the parser would swap this one label's day and month
        return dates.parse(label, default=datetime(2000, 1, 1), dayfirst=swap, ignoretz=True)

    return read
