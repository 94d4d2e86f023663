"""Stream a log of documents, each with the step or the date at which it was trained on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from recency.auditing.inputs.timeline import Timeline
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.tables import TableLike, cell_text, column_key, is_missing, read_table


@dataclass(frozen=True)
class Columns:
    """The names of a log's columns. With no `step` and no `date`, whichever of those it has."""

    text: str = "text"
    step: str | None = None
    date: str | None = None
    covariates: Sequence[str] = ()


def plain_text(value: object, path: object, line: int) -> str:
    """A cell as a document, with its spaces and line ends as they are; "" for none."""
    if isinstance(value, list | dict | tuple | np.ndarray):
        raise RecencyError(
            f"{path}, line {line}: the text is a list or an object. Write each document as the "
            "one string that the model was trained on."
        )
    try:
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        text.encode()  # JSON can hold half of a character
    except UnicodeError:
        raise RecencyError(f"{path}, line {line} is not UTF-8 text. Mend or remove it.") from None
    return text if text.strip() else ""


class Log:
    """Iterate once for each row's text, its time under each way of `timeline`, and covariates."""

    def __init__(self, source: TableLike, columns: Columns) -> None:
        if columns.step and columns.date:
            raise RecencyError("Name a column of steps or one of dates, and not both.")
        named = columns.step or columns.date
        clocks = [named] if named else ["step", "date"]
        needed = [columns.text, *columns.covariates]
        keys, either = list(map(column_key, needed)), list(map(column_key, clocks))
        self.table = read_table(
            source,
            lambda found: set(keys) <= set(found) and any(key in found for key in either),
            f"the columns {', '.join(needed)} and {' or '.join(clocks)} (--text-column, "
            "--step-column and --date-column name others)",
            [*keys, *either],
        )
        self.clock = next(name for name in clocks if column_key(name) in self.table.columns)
        self.dated = not columns.step and (bool(columns.date) or self.clock == "date")
        self.timeline, self.rows = Timeline(), 0
        self.dropped: Counter[str] = Counter()
        self._places = [self.table.index(key) for key in (column_key(self.clock), *keys)]

    def __iter__(self) -> Iterator[tuple[str, tuple[float, ...], list[str]]]:
        path, (clock, place, *others) = self.table.path, self._places
        for line, row in progress(self.table.rows, "reading the log", unit=" rows"):
            text = plain_text(row[place] if place < len(row) else None, path, line)
            label = cell_text(row, clock)
            if not text or is_missing(label) or label == "NaT":
                self.dropped["no text" if not text else f"no {self.clock}"] += 1
                continue
            if isinstance(row[clock], float) and "." in label:
                label = f"{row[clock]:.17e}"  # stored as a number, so it is no version or month
            try:
                time = self.timeline.read(label)
            except ValueError:
                raise RecencyError(
                    f"{path}, line {line}: the {self.clock} {label!r:.60} is not a number or date "
                    "like those before it. Write steps as numbers, and dates as 2024-01-31."
                ) from None
            self.rows += 1
            yield text, time, [cell_text(row, at) for at in others]
        if not self.rows:
            raise RecencyError(f"{path} has no row with both a text and a {self.clock}.")

    def source(self, kind: str) -> str:
        """Where the order came from, given how the times were read."""
        return f"the column {self.clock}, read as {kind}"
