"""Read entities and their facts from CVDB's file or from a user's table."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recency.corpus.eras import YearColumn, read_era
from recency.plumbing.errors import RecencyError
from recency.tables.cells import cell_text, check_cell, is_missing
from recency.tables.reading import Table, read_table
from recency.tables.rows import column_key

NAME = "name"
READERS = "wikireaders20152018"
# A two-digit year, or an accountant's negative.
_UNCLEAR_YEAR = r"\d\d?[-/.]\w+[-/.]\d\d|\(\d+\)|\d+-"
_NAMES = ("name", "entity", "fullname", "person")
# The columns that answer the paper's six questions. The first that a table has is used.
_FACTS = {
    "gender": ("gender", "sex"),
    "birth": ("birth", "birthyear", "yearofbirth", "born", "birthdate", "dateofbirth"),
    "death": ("death", "deathyear", "yearofdeath", "died", "deathdate", "dateofdeath"),
    "region": ("region", "unregion", "continent", "continentname"),
    "occupation": ("occupation", "level3mainocc", "profession"),
    "nationality": (
        "nationality",
        "stringcitizenshiprawd",
        "citizenship",
        "country",
        "countryname",
    ),
}


@dataclass(frozen=True)
class People:
    """The usable rows of a table of people, and a count of the rows that were dropped.

    Attributes:
        frame: A table with the column `name` and then one column for each fact.
        dropped: The number of rows that were dropped for each reason.
        readers: Each row's Wikipedia page views, (row,), if the table is CVDB's; otherwise None.
    """

    frame: pd.DataFrame
    dropped: Counter[str]
    readers: np.ndarray | None

    def summary(self) -> str:
        """Return a message for the terminal that says what was read and what was dropped."""
        reasons = "".join(f"\n  {count:,}: {why}" for why, count in self.dropped.most_common())
        facts = ", ".join(self.frame.columns[1:])
        kept = f"Read {len(self.frame):,} entities with {facts}."
        return f"{kept} Dropped {self.dropped.total():,} rows.{reasons}"


def read_people(
    path: Path,
    name_column: str | None = None,
    questions: Mapping[str, str] | None = None,
    named: bool = False,
) -> People:
    """Read a table of people, and tidy its facts into the answers that are trained on.

    Rows that lack a fact, or that repeat an earlier row, are dropped and counted.

    Args:
        path: A file in any format that `recency.tables.read_table` reads.
        name_column: The column of names, if it has none of the usual headers.
        questions: The user's own question for each further column, as in `data.questions`.
        named: Whether the model will meet the real names. It would take two rows with one name for
            one person, so only the first is kept, or in CVDB the most read.
    """
    names = (column_key(name_column),) if name_column else _NAMES
    table = read_table(
        path,
        lambda columns: any(name in columns for name in names) and sum(map(bool, columns)) > 1,
        f"a column called {name_column or NAME} (data.name_column names another) beside the facts",
    )
    fields = _fields(table, names, questions or {})
    cvdb = READERS in table.columns and "stringcitizenshiprawd" in table.columns
    readers_at = table.index(READERS) if cvdb else 0
    cleaners = [(name, at, _cleaner(name, cvdb)) for name, at in fields.items()]
    kept: dict[tuple[str, ...], int] = {}
    dropped: Counter[str] = Counter()
    years = {name: YearColumn(path, name) for name, _, clean in cleaners if clean is read_era}
    for line, row in table.rows:
        values = []
        for name, at, clean in cleaners:
            text = cell_text(row, at)
            if not cvdb:
                check_cell(text, path, line)
            missing = not text if name == NAME else is_missing(text)
            value = "" if missing else clean(text)
            if name in years and not cvdb:
                years[name].notice(text, line)
            if not value:
                if value is None and re.fullmatch(_UNCLEAR_YEAR, text):
                    raise RecencyError(
                        f"{path}, line {line}: the year of {text!r} is unclear. Write {name} "
                        "with a four-digit year, or as -384 or 384 BC."
                    )
                dropped[f"no {name}" if value == "" else f"{name} is not a year or a date"] += 1
                break
            values.append(value if name == NAME else sys.intern(value))
        else:
            if tuple(values) in kept:
                dropped["repeats an earlier row"] += 1
            else:
                kept[tuple(values)] = _count(cell_text(row, readers_at)) if cvdb else 0
    if named:
        kept = _one_for_each_name(kept, dropped)
    frame = pd.DataFrame(list(kept), columns=list(fields))
    people = People(frame, dropped, np.array(list(kept.values())) if cvdb else None)
    if frame.empty:
        raise RecencyError(f"{path} has no row with every fact. {people.summary()}")
    for fact in frame.columns[1:]:
        frame[fact] = _one_spelling(frame[fact])
    return people


def _one_for_each_name(
    readers: dict[tuple[str, ...], int], dropped: Counter[str]
) -> dict[tuple[str, ...], int]:
    chosen: dict[str, tuple[str, ...]] = {}
    for row in sorted(readers, key=lambda row: -readers[row]):
        if chosen.setdefault(row[0].casefold(), row) is not row:
            dropped["has the name of another row"] += 1
    return {row: count for row, count in readers.items() if chosen[row[0].casefold()] == row}


def choose(people: People, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Choose `count` rows: CVDB's most-read men and women equally, or else a random sample."""
    frame = people.frame
    if people.readers is None:
        available = len(frame)
        chosen = np.sort(rng.permutation(available)[:count])
    else:
        ranked = frame["gender"].iloc[np.argsort(-people.readers, kind="stable")]
        men, women = (ranked.index[ranked == gender] for gender in ("male", "female"))
        available = 2 * min(len(men), len(women))
        chosen = np.concatenate([men[: count - count // 2], women[: count // 2]])
    if count > available:
        raise RecencyError(
            f"data.entities is {count:,}, and the table gives {available:,}. Lower data.entities."
        )
    return frame.loc[chosen].reset_index(drop=True)


def _fields(table: Table, names: tuple[str, ...], questions: Mapping[str, str]) -> dict[str, int]:
    """Return the index of the column that holds the names, and of each fact's column."""
    mapped = {column_key(column): column for column in questions}
    for key, column in mapped.items():
        if key not in table.columns:
            raise RecencyError(
                f"data.questions.{column}: {table.path} has no such column. "
                f"It has {', '.join(filter(None, table.columns))}."
            )
    fields = {NAME: table.index(next(name for name in names if name in table.columns))}
    for fact, spellings in _FACTS.items():
        header = next((name for name in spellings if name in table.columns), None)
        if header and header not in mapped and fact not in mapped:
            fields[fact] = table.index(header)
    for key, column in mapped.items():
        if key == NAME:
            raise RecencyError("data.questions.name: aliases replace the names. Remove it.")
        fields[column] = table.index(key)
    if len(fields) < 3:
        raise RecencyError(
            f"{table.path} needs two or more fact columns. Name them {', '.join(_FACTS)}, or map "
            "others to questions under data.questions in params.yaml."
        )
    return fields


def _cleaner(field: str, cvdb: bool) -> Callable[[str], str | None]:
    """Return the function that turns a cell of `field` into an answer, or None if it cannot."""

    def spaced(text: str) -> str:
        return " ".join(text.replace("_", " ").split())

    def first_citizenship(text: str) -> str:
        # Items hold apostrophes, as in 'People's_Republic_of_China'_'France'.
        first = text.split("'_'")[0].strip("'")
        return "" if first.lower() == "no_name_for_citizenship" else spaced(first)

    if any(column_key(field) in _FACTS[fact] for fact in ("birth", "death")):
        return read_era
    if field == "gender":
        return str.lower
    if cvdb:
        return first_citizenship if field == "nationality" else spaced
    return str


def _count(text: str) -> int:
    return int(re.sub(r"[.,]\d\d?$|\D", "", text) or 0)


def _one_spelling(answers: pd.Series) -> pd.Series:
    """Give answers that differ only in letter case their most common spelling."""
    common: dict[str, str] = {}
    counts = Counter(answers)
    for text, _ in counts.most_common():
        common.setdefault(text.casefold(), text)
    return answers.map({text: common[text.casefold()] for text in counts})
