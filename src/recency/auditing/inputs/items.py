"""What an audit is about: entities or documents, each with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recency.plumbing.errors import RecencyError

NEVER = "never seen"
ENTITIES, DOCUMENTS = "entities", "documents"
FEWEST = 10
MOST_COHORTS = 100
_MOST_LEVELS = 200


class Steps(NamedTuple):
    """Of a Trainer's checkpoint: the steps that it has had, and those planned for its run."""

    taken: int
    planned: int

    def precede(self, end: float) -> bool:
        """Whether a log that ends at `end` can be of this run, and goes on past this checkpoint."""
        return self.taken < end <= self.planned


@dataclass(frozen=True)
class Items:
    """Distinct entities or documents. Every array is (item,).

    Attributes:
        names: The entities' names, or the documents' texts.
        cohorts: The groups that the probe tells apart.
        order: Those, oldest first, after `NEVER` if there is such a cohort.
        source: Where that order came from, in words.
        times: What the test of order uses, which may be finer than cohorts; NaN for never seen.
        dropped: Rows, by reason.
        groups: Equal for items that got their time from one document.
        exposures: Every step at which each document was trained on, where those are numbers.
    """

    names: list[str]
    cohorts: np.ndarray
    order: list[str]
    source: str
    times: np.ndarray
    dropped: Counter[str]
    kind: str = ENTITIES
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    exposures: list[np.ndarray] | None = None

    def until(self, step: float) -> "Items":
        """The same cohorts, with the times and counts of exposure as they stood at `step`."""
        if self.exposures is None:
            return self
        past = [steps[steps <= step] for steps in self.exposures]
        times = np.array([steps.max() if len(steps) else np.nan for steps in past])
        counts = {"exposures": np.array(list(map(len, past)))}
        return replace(self, times=times, covariates=self.covariates | counts)


def as_covariates(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    """Each column of text as numbers if it is all numbers or empty, and otherwise as categories."""
    found = {}
    for at, name in enumerate(names):
        texts = pd.Series([row[at] for row in rows], dtype=object).str.casefold()
        given = texts.where(~texts.isin(["", "na", "n/a", "nan", "null", "none"]))
        numbers = pd.to_numeric(given.str.replace(",", "."), errors="coerce").to_numpy(float)
        if given.notna().any() and (np.isfinite(numbers) == given.notna()).all():
            found[name] = numbers
        elif (levels := texts.nunique()) > _MOST_LEVELS:
            raise RecencyError(
                f"The covariate {name} has {levels:,} different texts. Group them into at most "
                f"{_MOST_LEVELS}, or give numbers."
            )
        else:
            found[name] = texts.to_numpy()
    return found


def check_cohorts(sizes: Mapping[str, int], where: object, kind: str) -> None:
    """Refuse too few or too many cohorts, or one that is too small."""
    if not 2 <= len(sizes) <= MOST_COHORTS:
        fix = "with --bins 4, say" if len(sizes) > 1 else "by when they were trained on"
        raise RecencyError(
            f"{where} has {len(sizes)} cohorts. Group its {kind} into 2 to {MOST_COHORTS}, {fix}."
        )
    for label, size in sizes.items():
        if size < FEWEST:
            raise RecencyError(
                f"Cohort {label!r} has {size} distinct {kind}. Give it {FEWEST} or more, or "
                "merge it into another."
            )
