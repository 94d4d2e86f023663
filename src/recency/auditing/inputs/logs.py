"""Stream a table of documents, and for a log the step or date at which each was trained on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recency.auditing.inputs import forms
from recency.auditing.inputs.items import Clock, Phase
from recency.auditing.inputs.steps import StepTracker
from recency.auditing.inputs.timeline import Timeline
from recency.plumbing.errors import RecencyError
from recency.plumbing.progress import progress
from recency.recording.record import FIRST_STAGE, LOG_FORMAT, add_row
from recency.tables.cells import cell_text, is_missing, plain_text
from recency.tables.reading import Table, TableLike, read_table
from recency.tables.rows import Line, column_key

_OPTIONAL = ("lr", "learning_rate", "shuffled", "format_version", "stage", "step")
_ABSENT = 2**31  # a place beyond every row


@dataclass(frozen=True)
class Columns:
    """The names of a log's columns.

    Attributes:
        text: The column of texts. By default, tokens or conversations come before `text`.
        step: The column of steps. With neither this nor `date`, either usual name is looked for.
        date: The column of dates.
        covariates: The columns to adjust for, which the table must have.
        date_format: The format of its dates, for `datetime.strptime`.
        kept: Further columns to read where the table has them.
    """

    text: str | None = None
    step: str | None = None
    date: str | None = None
    covariates: Sequence[str] = ()
    date_format: str | None = None
    kept: Sequence[str] = ()

    @property
    def labels(self) -> list[str]:
        """The covariates, followed by the other kept columns."""
        named = {*map(column_key, self.covariates)}
        return [*self.covariates, *(name for name in self.kept if column_key(name) not in named)]


class Row(NamedTuple):
    """One row of a table of documents.

    Attributes:
        line: Its line number.
        text: Its text, or "" if the table has no such column.
        cells: The cells of the table's form, unless that is plain text.
        time: Its step, or its date in seconds; 0 without a clock.
        rate: Its learning rate, or NaN.
        stage: The text of its column `stage`.
        labels: The text of each of `Columns.labels`.
    """

    line: Line
    text: str
    cells: list[Any]
    time: float
    rate: float
    stage: str
    labels: tuple[str, ...]


class Log:
    """A table of documents, which can be iterated over once for its `Row`s.

    Args:
        source: A file, a folder or pattern of files, a data frame or a dataset.
        columns: The names of its columns.
        timed: Whether to read steps or dates, if it has any. Never-trained documents have none.
        as_text: Whether only the column of text will do, and no other form.
        until: The step after which rows are left out.

    Attributes:
        form: How it holds its documents.
        column: The name of its column of times, or "".
        rows: The number of rows yielded so far.
        dropped: The number of other rows, by reason.
        digest: The hash of the rows so far, as a run's record has it, if the logger wrote them.
        logged: Whether the logger wrote it, in format 2 or later.
        stages: Its stages, once it has been read.
        stage_names: Without times, the values of its column `stage` as they first came, by key.
        interleaved: Whether one of those came again after another.
    """

    def __init__(
        self,
        source: TableLike,
        columns: Columns,
        timed: bool = True,
        as_text: bool = False,
        until: float = math.inf,
    ) -> None:
        if columns.step and (columns.date or columns.date_format):
            raise RecencyError("Name a column of steps or one of dates, and not both.")
        self._source, self.columns, named = source, columns, columns.step or columns.date
        self._clocks = [named] if named else ["date"] if columns.date_format else ["step", "date"]
        self._forms = forms.candidates(columns.text, as_text)
        self.table = table = self._open()
        table.require([*columns.covariates, *(self._clocks if len(self._clocks) == 1 else ())])
        self.form = self._form_among(table.columns) or self._forms[0]
        self.column = next((n for n in self._clocks if timed and self._place(n) != _ABSENT), "")
        self._dated = not columns.step and (bool(columns.date) or self.column == "date")
        self._timeline = Timeline(self._time_labels, columns.date_format, self._dated)
        self.logged = self._place("format_version") != _ABSENT != self._place("labelled")
        self.until, self.rows, self.digest = until, 0, 0
        self.dropped: Counter[str] = Counter()
        self.stages: list[Phase] = []
        self.stage_names: dict[str, str] = {}
        self._remark, self.interleaved = "", False

    def _form_among(self, keys: list[str]) -> forms.Form | None:
        fits = (form for form in self._forms if {*map(column_key, form.columns)} <= {*keys})
        return next(fits, None)

    def _open(self) -> Table:
        names = [
            name for form in (*self._forms, forms.LOGGED) for name in form.columns + form.optional
        ]
        return read_table(
            self._source,
            lambda keys: self._form_among(keys) is not None,
            f"the column {self.columns.text or 'text'} (--text-column names another)",
            list(map(column_key, [*names, *self.columns.labels, *self._clocks, *_OPTIONAL])),
            any_length=True,
        )

    def _place(self, name: str) -> int:
        key = column_key(name)
        return self.table.index(key) if name and key in self.table.columns else _ABSENT

    def _time_labels(self) -> Iterator[str]:
        place = self._place(self.column)
        return (cell_text(row, place) for _, row in self._open().rows)

    @property
    def clock(self) -> Clock:
        """What the times are, once some have been read."""
        if not self.column:
            return Clock("none", "", "no column step or date")
        if self._timeline.has_dates:
            return Clock("dates", "Date", f"the column {self.column}, read as dates")
        source = f"the column {self.column}, read as numbers{self._remark}"
        return Clock("numbers" if self._dated else "steps", self.column.capitalize(), source)

    def __iter__(self) -> Iterator[Row]:
        path, course = self.table.path, StepTracker(self.logged)
        tokens = self.form.columns if self.form.to_sample else ()
        cell_places = [(self._place(name), name) for name in (*tokens, *self.form.optional)]
        has_text = not tokens or self.form is forms.LOGGED
        text_at, clock_at = (
            self._place((self.columns.text or "text") if has_text else ""),
            self._place(self.column),
        )
        lr_at, long_lr_at, shuffled_at, version_at, stage_at, step_at = map(self._place, _OPTIONAL)
        label_places = list(map(self._place, self.columns.labels))
        logged_places = [(self._place(name), name) for name in forms.LOGGED.columns]
        by_step = column_key(self.column) == "step"
        named = bool(self.column) and not self.logged  # whether a date's row may name its stage
        kind = ""  # of the clock, which the first time settles
        for line, row in progress(self.table.rows, "reading the log", unit=" rows"):
            if self.logged and self._number(row, version_at, line) > LOG_FORMAT:
                raise RecencyError(f"{path} is a log of a later release. Upgrade recency.")
            time = self._time(row, clock_at, line) if self.column else 0
            step = self._number(row, step_at, line) if self.logged and not by_step else time
            if time is not None and (kind := kind or self.clock.kind) == "steps":
                course.follow(line, time)
            if step is not None and step > self.until:
                self.dropped[f"after the model's step, {self.until:.0f}"] += 1
                continue
            if self.logged and self.column:
                self._hash(
                    step, *(forms.parsed(_cell(row, at), name) for at, name in logged_places)
                )
            text = plain_text(_cell(row, text_at), path, line)
            cells = [forms.parsed(_cell(row, at), name) for at, name in cell_places]
            empty = any(cell is None for cell in cells[: len(tokens)]) if tokens else not text
            if empty or time is None:
                self.dropped[f"no {(' or '.join(tokens) or 'text') if empty else self.column}"] += 1
                continue
            self.rows, stage = self.rows + 1, cell_text(row, stage_at)
            if stage and not self.column:
                self.stage_names.setdefault(stage.casefold(), stage)
                self.interleaved |= next(reversed(self.stage_names)) != stage.casefold()
            shuffled = by_step and str(_cell(row, shuffled_at)).lower() == "true"
            course.count(time, stage if stage and (by_step or named) else FIRST_STAGE, shuffled)
            rate = self._number(row, min(lr_at, long_lr_at), line)
            labels = tuple(cell_text(row, at) for at in label_places)
            yield Row(line, text, cells, time, rate, stage, labels)
        if not self.rows:
            needs = f"both a text and a {self.column}" if self.column else "a text"
            before = f" up to the model's step, {self.until:.0f}" if self.until < math.inf else ""
            raise RecencyError(f"{path} has no row with {needs}{before}.")
        course.require_no_total(path)
        course.require_one_count(path)
        self.stages = course.stages(path)
        if course.named > len(self.stages):
            self._remark = "; the column stage was not used, since its values share steps"

    def _hash(self, step: Any, ids: Any, spans: Any) -> None:
        try:
            self.digest = add_row(self.digest, int(step), ids, spans)
        except (TypeError, ValueError):  # The logger wrote no such row, so the hash must differ.
            self.digest += 1

    def require_one_reading(self, times: np.ndarray) -> None:
        """Refuse some (item,) `times` of this log if they could be read in another order."""
        self._timeline.require_one_reading(times, str(self.table.path))

    def _time(self, row: Sequence[object], place: int, line: Line) -> float | None:
        label = cell_text(row, place)
        if is_missing(label) or label == "NaT":
            return None
        if isinstance(row[place], float) and "." in label:
            label = f"{row[place]:.17e}"  # stored as a number, so it is no month or thousand
        try:
            return self._timeline.read(label)
        except (ValueError, OverflowError):
            raise RecencyError(
                f"{self.table.path}, line {line}: the {self.column} {label!r:.60} is not a number "
                "or date like those before it. Write steps as numbers and dates as 2024-01-31 or "
                "2024-01-31T09:00+09:00, or say how they are written with --date-format."
            ) from None

    def _number(self, row: Sequence[object], place: int, line: Line) -> float:
        """Read a small number, such as a learning rate, in which a comma marks the decimals."""
        if is_missing(text := cell_text(row, place)):
            return math.nan
        with suppress(ValueError):
            if 0 <= (number := float(text.replace(",", "."))) < math.inf:
                return number
        raise RecencyError(
            f"{self.table.path}, line {line}: {text!r:.60} in the column "
            f"{self.table.columns[place]} is not a number from 0 up. Write it as in 5e-5."
        )


def _cell(row: Sequence[object], place: int) -> Any:
    return row[place] if place < len(row) else None
