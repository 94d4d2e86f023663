"""Combine results over training seeds, which are the unit of replication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recency.evidence import intervals
from recency.evidence.verdicts import (
    DESCRIBED,
    FOUND,
    NOT_APPLICABLE,
    NOT_RUN,
    PASSED,
    look_up,
    show,
)
from recency.recipe.statements import Statement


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

    claim: Statement
    runs: Sequence[Mapping[str, Any]]

    @property
    def measured(self) -> list[Mapping[str, Any]]:
        """The runs that measured the claim. One from before the study had the claim did not."""
        return [metrics for metrics in self.runs if self.claim.verdict(metrics) != NOT_RUN]

    @property
    def estimate(self) -> str:
        """The mean and its interval over seeds, as text. A single seed keeps its own interval."""
        if len(measured := self.measured) < 2:
            return "".join(map(self.claim.shown, measured))
        estimates = [part for metrics in self.runs if (part := look_up(metrics, self.claim.path))]
        values = [value for value in map(intervals.centre, estimates) if value is not None]
        if len(values) < 2:
            return show(None)
        mean = over_seeds(values)
        if "accuracy" in estimates[0]:  # Student's interval knows no bounds
            mean = {key: float(np.clip(value, 0, 1)) for key, value in mean.items()}
        text = show(mean) + f" ({len(values)} seeds)" * (len(values) < len(self.runs))
        if isinstance(null := self.claim.null, str):
            nulls = [
                level for metrics in self.runs if (level := look_up(metrics, null)) is not None
            ]
            text += f" against {np.mean(nulls):.3f}" if nulls else ""
        return text

    @property
    def verdict(self) -> str:
        """A single seed's verdict, or a count of the good verdicts, as in "found in 2 of 3"."""
        verdicts = [self.claim.verdict(metrics) for metrics in self.measured] or [NOT_RUN]
        if len(verdicts) == 1 or set(verdicts) in ({NOT_APPLICABLE}, {DESCRIBED}):
            return verdicts[0]
        good = PASSED if self.claim.rule == "control" else FOUND
        return f"{good} in {verdicts.count(good)} of {len(verdicts)}"
