"""Stream a table of documents, and for a log the step or date at which each was trained on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recency.auditing.inputs import forms
from recency.auditing.inputs.samples import LOG_FORMAT
from recency.auditing.inputs.timeline import Timeline
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.tables.cells import cell_text, is_missing
from recency.tables.reading import TableLike, read_table
from recency.tables.rows import Line, column_key

_OPTIONAL = ("lr", "learning_rate", "shuffled", "format_version")


@dataclass(frozen=True)
class Columns:
    """The names of a log's columns.

    Attributes:
        text: The column of texts. Under its usual name, tokens or conversations may stand in.
        step: The column of steps. With neither this nor `date`, either usual name is looked for.
        date: The column of dates.
        covariates: The columns to adjust for.
        date_format: The format of its dates, for `datetime.strptime`.
    """

    text: str = "text"
    step: str | None = None
    date: str | None = None
    covariates: Sequence[str] = ()
    date_format: str | None = None


class Row(NamedTuple):
    """One row of a table of documents.

    Attributes:
        line: Its line number.
        text: Its text, or "" if the table has no such column.
        cells: The cells of the table's form, unless that is plain text.
        time: Its step or date under each way of the log's timeline; empty without a clock.
        rate: Its learning rate, or NaN.
        covariates: The text of each covariate.
    """

    line: Line
    text: str
    cells: list[Any]
    time: tuple[float, ...]
    rate: float
    covariates: tuple[str, ...]


def plain_text(value: object, path: object, line: Line) -> str:
    """Return a cell as a document, with its spaces and line ends as they are, or "" for none."""
    if isinstance(value, list | dict | tuple | np.ndarray):
        raise RecencyError(
            f"{path}, line {line}: the text is a list or an object. Write each document as one "
            "string, or call the column messages or input_ids if that is what it holds."
        )
    try:
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        text.encode()  # JSON can hold half of a character
    except UnicodeError:
        raise RecencyError(f"{path}, line {line} is not UTF-8 text. Mend or remove it.") from None
    return text if text.strip() else ""


class Log:
    """A table of documents, which can be iterated over once for its `Row`s.

    Args:
        source: A file, a folder or pattern of files, a data frame or a dataset.
        columns: The names of its columns.
        timed: Whether its rows have steps or dates. Never-trained documents have none.
        as_text: Whether only the column of text will do, and no other form.

    Attributes:
        form: How it holds its documents.
        dated: Whether its times are dates rather than steps.
        timeline: The ways in which its times can still be read.
        rows: The number of rows yielded so far.
        dropped: The number of other rows, by reason.
        end: The greatest time so far, read as a plain number.
        shuffled: Whether every row so far says that the order was random.
    """

    def __init__(
        self, source: TableLike, columns: Columns, timed: bool = True, as_text: bool = False
    ) -> None:
        if columns.step and (columns.date or columns.date_format):
            raise RecencyError("Name a column of steps or one of dates, and not both.")
        named = columns.step or columns.date
        clocks = ([named] if named else ["step", "date"][bool(columns.date_format) :]) * timed
        self._covariates = list(columns.covariates) * timed
        options = [forms.Form((columns.text,))] if as_text else forms.candidates(columns.text)

        def form_among(keys: list[str]) -> forms.Form | None:
            fits = (form for form in options if {*map(column_key, form.columns)} <= {*keys})
            return next(fits, None)

        def is_header(keys: list[str]) -> bool:
            has_clock = not timed or any(column_key(name) in keys for name in clocks)
            has_covariates = {*map(column_key, self._covariates)} <= {*keys}
            return has_clock and has_covariates and form_among(keys) is not None

        names = [name for form in options for name in form.columns]
        wanted = ", ".join([columns.text, *self._covariates])
        wanted += f" and {' or '.join(clocks)}" * timed
        self.table = read_table(
            source,
            is_header,
            f"the columns {wanted} (--text-column, --step-column and --date-column name others)",
            list(map(column_key, [*names, *self._covariates, *clocks, *_OPTIONAL])),
        )
        self.form = form_among(self.table.columns) or options[0]
        self.clock = next((name for name in clocks if column_key(name) in self.table.columns), "")
        self.dated = not columns.step and (bool(columns.date) or self.clock == "date")
        self._text = columns.text if not self.form.to_sample or self.form is forms.LOGGED else ""
        self.timeline, self.rows = Timeline(date_format=columns.date_format), 0
        self.dropped: Counter[str] = Counter()
        self.end, self.shuffled = -math.inf, True

    def _place(self, name: str) -> int:
        """Return where a column stands, or a place beyond every row if there is none."""
        key = column_key(name)
        return self.table.index(key) if name and key in self.table.columns else 2**31

    def __iter__(self) -> Iterator[Row]:
        path, tokens = self.table.path, self.form.columns if self.form.to_sample else ()
        text_at, clock_at = self._place(self._text), self._place(self.clock)
        lr_at, long_lr_at, shuffled_at, version_at = map(self._place, _OPTIONAL)
        cell_places, others = (
            list(map(self._place, tokens)),
            list(map(self._place, self._covariates)),
        )
        for line, row in progress(self.table.rows, "reading the log", unit=" rows"):
            if self.form is forms.LOGGED and _number(_cell(row, version_at)) > LOG_FORMAT:
                raise RecencyError(f"{path} is a log of a later release. Upgrade recency.")
            text = plain_text(_cell(row, text_at), path, line)
            cells = [
                forms.parsed(_cell(row, at), n) for at, n in zip(cell_places, tokens, strict=True)
            ]
            time = self._time(row, clock_at, line) if self.clock else ()
            empty = None in cells if tokens else not text
            if empty or time is None:
                lacking = (" or ".join(tokens) or "text") if empty else self.clock
                self.dropped[f"no {lacking}"] += 1
                continue
            self.rows, self.end = self.rows + 1, max((self.end, *time[:1]))
            self.shuffled = self.shuffled and str(_cell(row, shuffled_at)).lower() == "true"
            rate = _number(_cell(row, min(lr_at, long_lr_at)))
            yield Row(line, text, cells, time, rate, tuple(cell_text(row, at) for at in others))
        if not self.rows:
            needs = f"both a text and a {self.clock}" if self.clock else "a text"
            raise RecencyError(f"{path} has no row with {needs}.")

    def _time(self, row: Sequence[object], place: int, line: Line) -> tuple[float, ...] | None:
        label = cell_text(row, place)
        if is_missing(label) or label == "NaT":
            return None
        if isinstance(row[place], float) and "." in label:
            label = f"{row[place]:.17e}"  # stored as a number, so it is no version or month
        try:
            return self.timeline.read(label)
        except ValueError:
            raise RecencyError(
                f"{self.table.path}, line {line}: the {self.clock} {label!r:.60} is not a number "
                "or date like those before it, or as --date-format says. Write steps as numbers, "
                "and dates as 2024-01-31."
            ) from None

    def source(self, kind: str) -> str:
        """Say where the order came from, given the `kind` of value that the times were read as."""
        return f"the column {self.clock}, read as {kind}"


def _cell(row: Sequence[object], place: int) -> Any:
    return row[place] if place < len(row) else None


def _number(cell: Any) -> float:
    try:
        return math.nan if cell is None else float(cell)
    except (TypeError, ValueError):
        return math.nan
