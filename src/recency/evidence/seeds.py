"""Combine results over training seeds, which are the unit of replication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recency.evidence import intervals
from recency.evidence.verdicts import (
    DESCRIBED,
    FOUND,
    INCONCLUSIVE,
    NOT_APPLICABLE,
    NOT_RUN,
    PASSED,
    WITHHELD,
    Claim,
    judge,
    look_up,
    show,
)


def over_seeds(values: Sequence[float]) -> intervals.Estimate:
    """Return the mean of one value per seed with Student's interval, which is NaN for one seed."""
    if len(values) == 1:
        return intervals.around(values[0], np.nan)
    return intervals.mean(np.array(values, float))


def paired(
    first: Mapping[int, float], second: Mapping[int, float]
) -> tuple[int, intervals.Estimate | None]:
    """Compare two recipes on the seeds that they share, given each one's values by seed.

    Returns:
        The number of shared seeds, and the estimate of `second` minus `first` over them. The
        estimate is None if they share none.
    """
    gaps = [second[seed] - first[seed] for seed in first if seed in second]
    return len(gaps), over_seeds(gaps) if gaps else None


@dataclass(frozen=True)
class Replication:
    """A claim together with the runs that test it, summarised as text for a report.

    Attributes:
        claim: The claim to judge.
        runs: The study's metrics for each of one or more seeds.
    """

    claim: Claim
    runs: Sequence[Mapping[str, Any]]

    @property
    def measured(self) -> list[Mapping[str, Any]]:
        """The runs that measured the claim. One from before the study had the claim did not."""
        return [metrics for metrics in self.runs if self.claim.verdict(metrics) != NOT_RUN]

    def _values(self, path: str) -> list[float]:
        estimates = (part for metrics in self.runs if (part := look_up(metrics, path)))
        return [value for value in map(intervals.centre, estimates) if value is not None]

    @property
    def overall(self) -> str:
        """The verdict on the mean over seeds, or "" for one seed, a control or a description.

        It needs an estimate from every seed, and it is "found" only if every seed's controls pass.
        """
        claim, runs = self.claim, self.measured
        if len(runs) < 2 or claim.rule in ("control", "describe"):
            return ""
        if any(claim.verdict(run) == WITHHELD for run in runs):
            return WITHHELD
        applies = [claim.verdict(run) != NOT_APPLICABLE for run in runs]
        if not any(applies):
            return NOT_APPLICABLE
        values = self._values(claim.path)
        nulls = [
            look_up(r, claim.null) if isinstance(claim.null, str) else claim.null for r in runs
        ]
        if not all(applies) or len(values) < len(runs) or None in nulls:
            return INCONCLUSIVE
        verdict = judge(
            over_seeds(np.subtract(values, nulls).tolist()), claim.rule, 0, claim.margin
        )
        passed = all(look_up(run, f"{path}.passed") for run in runs for path in claim.controls)
        return INCONCLUSIVE if verdict == FOUND and not passed else verdict

    @property
    def estimate(self) -> str:
        """The mean and its interval over seeds, as text. A single seed keeps its own interval."""
        if len(measured := self.measured) < 2:
            return "".join(map(self.claim.shown, measured))
        values = self._values(self.claim.path)
        if len(values) < 2:
            return show(None) if values else self.claim.if_null
        mean = over_seeds(values)
        if any("accuracy" in (look_up(run, self.claim.path) or {}) for run in measured):
            mean = intervals.within(mean, 0, 1)
        text = show(mean)
        if len(values) < len(self.runs):
            text += f" ({len(values)} seeds)"
        if isinstance(null := self.claim.null, str):
            nulls = [
                level for metrics in self.runs if (level := look_up(metrics, null)) is not None
            ]
            text += self.claim.bar(float(np.mean(nulls))) if nulls else ""
        return text

    @property
    def verdict(self) -> str:
        """One seed's verdict, or as in "found in 2 of 3; inconclusive over seeds"."""
        verdicts = [self.claim.verdict(metrics) for metrics in self.measured] or [NOT_RUN]
        if len(verdicts) == 1 or set(verdicts) in ({NOT_APPLICABLE}, {DESCRIBED}, {WITHHELD}):
            return verdicts[0]
        good = PASSED if self.claim.rule == "control" else FOUND
        count = f"{good} in {verdicts.count(good)} of {len(verdicts)}"
        return f"{count}; {self.overall} over seeds" if self.overall else count
