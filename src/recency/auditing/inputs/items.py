"""The things that an audit is about: entities or documents, each with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from recency.plumbing.errors import RecencyError
from recency.recording.samples import Sample

NEVER = "never seen"
ENTITIES, DOCUMENTS = "entities", "documents"
TRAINED, HELD_OUT = "trained", "held out"
GENERAL = "general text"  # the source of text that no stage trained on
EVERY = "all"  # the covariate and the level of a table's rows about all documents
FEWEST = 10
MOST_COHORTS = 100


class Clock(NamedTuple):
    """What an audit's times are.

    Attributes:
        kind: Steps of training; dates, in seconds since 1970; other numbers that only order the
            items; places in a list of cohorts; or none at all.
        title: The title of an axis that shows them.
        source: Where they came from, in words.
    """

    kind: Literal["steps", "dates", "numbers", "cohorts", "none"]
    title: str
    source: str


class Stage(NamedTuple):
    """One run of fine-tuning in a log, with its first and last step and its claim to shuffle.

    `rows` counts its samples if the logger wrote them all, and is otherwise 0.
    """

    name: str
    first: float
    last: float
    shuffled: bool
    rows: int = 0


class Texts(NamedTuple):
    """Documents as text and, if they came as tokens or conversations, as trained samples too."""

    names: list[str]
    samples: list[Sample] | None


class Members(NamedTuple):
    """The stages that each document belongs to, with a row for each document and stage.

    Attributes:
        rows: The columns `documents` (`TRAINED` or `HELD_OUT`), `document` (its place among those)
            and `stage` (its place among the stages). A document's earlier stages come first.
        labels: The text of each kept column and covariate in those rows; "" where it is missing.
    """

    rows: pd.DataFrame
    labels: pd.DataFrame

    @property
    def first_trained(self) -> pd.Series:
        """Whether each row is that of a trained document in the first stage that had it."""
        rows = self.rows
        return (rows["documents"] == TRAINED) & ~rows.duplicated(["documents", "document"])


class Rates(NamedTuple):
    """The learning rates at which the items were trained.

    Attributes:
        last: The rate at each item's last exposure, (item,).
        doses: The sum of the rates of all its exposures, (item,). It is None if rows of one time
            have different rates, since the rates then tell what the times do not.
        source: Where the rates came from, in words.
    """

    last: np.ndarray
    doses: np.ndarray | None
    source: str


@dataclass(frozen=True)
class Items:
    """The distinct entities or documents of an audit. Every array is (item,).

    Attributes:
        names: The entities' names, or the documents' texts.
        cohorts: The groups that the probe tells apart.
        order: Those groups, oldest first, after `NEVER` if there is such a cohort.
        clock: What the times are.
        times: What the test of order uses, which may be finer than cohorts; NaN for never seen.
        dropped: The number of rows that were left out, by reason.
        kind: `ENTITIES` or `DOCUMENTS`.
        covariates: Numbers or categories to adjust for, by name.
        groups: Ids that are equal for items that got their time from one document.
        blocks: Ids that are equal for items that must share a fold: names that share a document,
            and documents that are near-copies.
        exposures: Every step at which each item was trained on; of an entity, the first and last.
        samples: Each document's trained tokens, unless it came as plain text.
        stages: The log's stages in turn. Any log has at least one, and a table of cohorts has none.
        since: The step at which the baseline model stands, if that is not the log's start.
        rates: The learning rates, if they are known.
        held_out: Documents of the same kind that were never trained on, if any were given.
        general: Text of another kind that was never trained on.
        members: The stages and labels of the trained and the held-out documents.
    """

    names: list[str]
    cohorts: np.ndarray
    order: list[str]
    clock: Clock
    times: np.ndarray
    dropped: Counter[str]
    kind: str = ENTITIES
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    blocks: np.ndarray | None = None
    exposures: list[np.ndarray] | None = None
    samples: list[Sample] | None = None
    stages: Sequence[Stage] = ()
    since: float = -np.inf
    rates: Rates | None = None
    held_out: Texts | None = None
    general: Texts | None = None
    members: Members | None = None

    @property
    def end(self) -> float | None:
        """The log's last step, if the times are steps."""
        return self.stages[-1].last if self.stages and self.clock.kind == "steps" else None

    @property
    def starts(self) -> np.ndarray:
        """The time of each item's first exposure."""
        return np.array(list(map(np.min, self.exposures))) if self.exposures else self.times

    @property
    def fresh(self) -> np.ndarray:
        """Whether each item has a time, and was first trained on after the baseline model."""
        return np.isfinite(self.times) & (self.starts > self.since)

    @property
    def last_stages(self) -> np.ndarray:
        """The place among the stages of each item's last exposure."""
        return np.searchsorted([stage.last for stage in self.stages[:-1]], self.times)

    def until(self, step: float) -> "Items":
        """Return the same cohorts, with the times and counts of exposure as they were at `step`.

        An entity's mentions between its first and its last are not kept, so one that is mentioned
        again after `step` has no time.
        """
        if self.exposures is None or self.kind == ENTITIES:
            return replace(self, times=np.where(self.times <= step, self.times, np.nan), rates=None)
        past = [steps[steps <= step] for steps in self.exposures]
        times = np.array([steps.max() if len(steps) else np.nan for steps in past])
        counts = {"exposures": np.array(list(map(len, past)))}
        return replace(self, times=times, covariates=self.covariates | counts, rates=None)

    def at_rates(
        self, times: Sequence[np.ndarray], rates: Sequence[np.ndarray], source: str
    ) -> "Items":
        """Return these items with learning rates, unless a trained item lacks one.

        Args:
            times: For each item, the time of each of its exposures; NaN if it was never seen.
            rates: The learning rate of each of those exposures.
            source: Where they came from, in words.
        """
        every = pd.DataFrame({"time": np.concatenate(times), "rate": np.concatenate(rates)})
        if every.dropna(subset="time")["rate"].isna().any():
            return self
        by_time = every.groupby("time")["rate"]
        doses = np.array([part.sum() for part in rates])
        last = np.array([part[at.argmax()] for at, part in zip(times, rates, strict=True)])
        settled = by_time.min().equals(by_time.max())
        return replace(self, rates=Rates(last, doses if settled else None, source))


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
