"""The things that an audit is about: entities or documents, each with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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


class Phase(NamedTuple):
    """One stage of a log, with its first and last time, and whether it claims a random order."""

    name: str
    first: float
    last: float
    shuffled: bool


class Texts(NamedTuple):
    """Documents as text and, if they came as tokens or conversations, as trained samples too."""

    names: list[str]
    samples: list[Sample] | None


class Members(NamedTuple):
    """The stages that each document belongs to, with a row for each document and stage.

    Attributes:
        rows: The columns `documents` (`TRAINED` or `HELD_OUT`), `document` (its place among those),
            `stage` (its place among the stages) and `borrowed`, which says that an earlier stage
            held this document out first. A document's earlier stages come first.
        labels: The text of each kept column and covariate in those rows; "" where it is missing.
    """

    rows: pd.DataFrame
    labels: pd.DataFrame

    @property
    def first_trained(self) -> pd.Series:
        """Whether each row is that of a trained document in the first stage that had it."""
        rows = self.rows
        return (rows["documents"] == TRAINED) & ~rows.duplicated(["documents", "document"])


_NO_TEXTS = Texts([], None)


@dataclass(frozen=True)
class Items:
    """The distinct entities or documents of an audit. Every array is (item,).

    Attributes:
        names: The entities' names, or the documents' texts.
        cohorts: The groups that the probe tells apart.
        order: Those groups, oldest first, after `NEVER` if there is such a cohort.
        clock: What the times are.
        times: Each item's last exposure, which may be finer than cohorts; NaN for never seen.
        rates: The learning rate at each item's last exposure; NaN where it is not known.
        dropped: The number of rows that were left out, by reason.
        kind: `ENTITIES` or `DOCUMENTS`.
        covariates: Numbers or categories to adjust for, by name.
        groups: Ids that are equal for items that got their time from one document.
        blocks: Ids that are equal for items that must share a fold: names that share a document,
            and documents that are near-copies.
        starts: The time of each item's first exposure, if that may differ from its last.
        samples: Each document's trained tokens, unless it came as plain text.
        stages: The log's stages in turn. Any log has at least one, and a table of cohorts has none.
        since: The step at which the baseline model stands, if that is not the log's start.
        held_out: Documents of the same kind that were never trained on,.
        general: Text of another kind that was never trained on.
        members: The stages and labels of the trained and the held-out documents.
    """

    names: list[str]
    cohorts: np.ndarray
    order: list[str]
    clock: Clock
    times: np.ndarray
    rates: np.ndarray
    dropped: Counter[str]
    kind: str = ENTITIES
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    blocks: np.ndarray | None = None
    starts: np.ndarray | None = None
    samples: list[Sample] | None = None
    stages: Sequence[Phase] = ()
    since: float = -np.inf
    held_out: Texts = _NO_TEXTS
    general: Texts = _NO_TEXTS
    members: Members | None = None

    @property
    def end(self) -> float | None:
        """The log's last step, if the times are steps."""
        return self.stages[-1].last if self.stages and self.clock.kind == "steps" else None

    @property
    def texts(self) -> tuple[Texts, Texts, Texts]:
        """The trained documents, the held-out ones and the general text, as a reading has them."""
        return Texts(self.names, self.samples), self.held_out, self.general

    @property
    def first_labels(self) -> pd.DataFrame:
        """Each trained document's kept columns and any stage, as it was first trained on."""
        if not self.members:
            return pd.DataFrame(index=range(len(self.names)))
        rows, labels = self.members
        if len(self.stages) > 1:
            labels = labels.assign(stage=[self.stages[place].name for place in rows["stage"]])
        return labels[self.members.first_trained].reset_index(drop=True)

    @property
    def fresh(self) -> np.ndarray:
        """Whether each item has a time, and was first trained on after the baseline model."""
        return np.isfinite(self.times) & (
            (self.times if self.starts is None else self.starts) > self.since
        )

    @property
    def last_stages(self) -> np.ndarray:
        """The place among the stages of each item's last exposure."""
        return np.searchsorted([stage.last for stage in self.stages[:-1]], self.times)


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
