"""Follow a log's steps as they stream by, to find its stages and any steps that start again."""

import math
from itertools import pairwise

from recency.auditing.inputs.items import Phase
from recency.plumbing.errors import RecencyError
from recency.recording.record import FIRST_STAGE
from recency.tables.rows import Line

_LONG = 10  # the mean rows in a rising run, in a table that is sorted in parts and not shuffled
_MOST_RUNS = 1000
_MOST_STAGES = 1000


class StepTracker:
    """The stages of a log, and the runs of rows in which its steps rise.

    `logged` says whether the logger wrote it. In a user's own table, a stage's name may be in any
    letter case.
    """

    def __init__(self, logged: bool) -> None:
        self._logged = logged
        self._stages: dict[str, Phase] = {}
        self._runs: list[tuple[Line, float, float, int]] = []  # line, low, high, distinct steps
        self._rows, self._sum = 0, 0.0
        self._total: Line | None = None  # the latest row, if its step is the sum of all before it

    def follow(self, line: Line, step: float) -> None:
        """Note the step of the next row of the file."""
        is_sum = self._rows >= _LONG and step == self._sum and step > self._runs[-1][2]
        self._total = line if is_sum else None
        self._rows, self._sum = self._rows + 1, self._sum + step
        if self._runs and step >= (run := self._runs[-1])[2]:
            self._runs[-1] = (run[0], run[1], step, run[3] + (step > run[2]))
        elif len(self._runs) <= _MOST_RUNS:
            self._runs.append((line, step, step, 1))

    def count(self, time: float, stage: str, shuffled: bool) -> None:
        """Note a row that the audit takes into account."""
        key = stage if self._logged else stage.casefold()
        key = key if key in self._stages or len(self._stages) < _MOST_STAGES else ""
        seen = self._stages.get(key) or Phase(stage, math.inf, -math.inf, True)
        first, last = min(seen.first, time), max(seen.last, time)
        self._stages[key] = Phase(seen.name, first, last, seen.shuffled and shuffled)

    @property
    def named(self) -> int:
        """How many different stages the rows have named."""
        return len(self._stages)

    def require_no_total(self, path: object) -> None:
        """Refuse a spreadsheet's last row of totals, which would pass for the end of the run."""
        if self._total is not None:
            raise RecencyError(
                f"{path}, line {self._total}: this step is the sum of all the others, as in a "
                "spreadsheet's row of totals. Delete that row."
            )

    def require_one_count(self, path: object) -> None:
        """Refuse steps that rise, go back and rise again, as where two logs were joined.

        A table of the user's own may have a stray row, so there they must go back to their start.
        """
        if len(self._runs) > _MOST_RUNS or self._rows < _LONG * len(self._runs):
            return
        for (_, low, high, steps), (line, again, top, more) in pairwise(self._runs):
            restarts = min(steps, more) > 3 and again <= low + (high - low) / 10
            if top > low and (restarts or (self._logged and again < high)):
                raise RecencyError(
                    f"{path}, line {line}: the steps go back from {high:g} to {again:g}, as if two "
                    "runs had been joined. For stages, log them all to one file, or add each "
                    "stage's last step to the steps of the next. If it is one run, sort it by step."
                )

    def stages(self, path: object) -> list[Phase]:
        """Return the stages in turn. If a user's own overlap, that column means something else."""
        stages = sorted(self._stages.values(), key=lambda stage: stage.first)
        overlap = next((pair for pair in pairwise(stages) if pair[1].first <= pair[0].last), None)
        if overlap and self._logged:
            raise RecencyError(
                f"In {path}, the stages {overlap[0].name} and {overlap[1].name} share steps. Log "
                "all stages to one file, or add each stage's last step to the steps of the next."
            )
        if not overlap:
            return stages
        shuffled = all(stage.shuffled for stage in stages)
        return [Phase(FIRST_STAGE, stages[0].first, max(s.last for s in stages), shuffled)]
