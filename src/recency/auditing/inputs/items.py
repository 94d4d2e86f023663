"""The things that an audit is about: entities or documents, each with a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.inputs.samples import Sample
from recency.plumbing.errors import RecencyError
from recency.tables.cells import is_missing

NEVER = "never seen"
ENTITIES, DOCUMENTS = "entities", "documents"
FEWEST = 10
MOST_COHORTS = 100
_FEW_LEVELS, _MOST_LEVELS = 12, 200


class Steps(NamedTuple):
    """The steps that a Trainer's checkpoint has had, and those that were planned for its run."""

    taken: int
    planned: int

    def precede(self, end: float) -> bool:
        """Say whether a log that ends at `end` can be of this run, and goes on past this point."""
        return self.taken < end <= self.planned


class Texts(NamedTuple):
    """Documents as text and, if they came as tokens or conversations, as trained samples too."""

    names: list[str]
    samples: list[Sample] | None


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
        source: Where that order came from, in words.
        times: What the test of order uses, which may be finer than cohorts; NaN for never seen.
        dropped: The number of rows that were left out, by reason.
        kind: `ENTITIES` or `DOCUMENTS`.
        covariates: Numbers or categories to adjust for, by name.
        groups: Ids that are equal for items that got their time from one document.
        exposures: Every step at which each document was trained on, where those are numbers.
        samples: Each document's trained tokens, unless it came as plain text.
        held_out: Documents of the same kind that were never trained on.
        end: The log's last step, if the times are steps of a log.
        shuffled: Whether the order of training is known to have been random.
        rates: The learning rates, if they are known.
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
    samples: list[Sample] | None = None
    held_out: Texts | None = None
    end: float | None = None
    shuffled: bool = False
    rates: Rates | None = None

    def until(self, step: float) -> "Items":
        """Return the same cohorts, with the times and counts of exposure as they were at `step`."""
        if self.exposures is None:
            return self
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


def as_covariates(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    """Read each column of `rows` as (item,) numbers if all its values are, or as categories."""
    covariates = {}
    for at, name in enumerate(names):
        texts = pd.Series([row[at] for row in rows], dtype=object).str.casefold()
        given = texts[~(texts.map(is_missing) | (texts == "na"))]
        numbers = pd.to_numeric(_without_commas(given, name), errors="coerce").astype(float)
        others = given[~np.isfinite(numbers)]
        grouped = given.str.fullmatch(r"-?\d{1,3}([., '\u2019]\d{3})+([.,]\d+)?").astype(bool)
        numeric = given[np.isfinite(numbers) | grouped]
        if len(given) and not len(others):
            covariates[name] = numbers.reindex(texts.index).to_numpy()
        elif numeric.nunique() > _FEW_LEVELS and len(numeric) > len(given) / 2:
            raise RecencyError(
                f"The covariate {name} has numbers, and also {others.iloc[0]!r:.60}. Write that as "
                "a plain number such as 1234.5, or leave the cell empty."
            )
        elif (levels := texts.nunique()) > _MOST_LEVELS:
            raise RecencyError(
                f"The covariate {name} has {levels:,} different texts. Group them into at most "
                f"{_MOST_LEVELS}, or give numbers."
            )
        else:
            covariates[name] = texts.to_numpy()
    return covariates


def _without_commas(texts: pd.Series, name: str) -> pd.Series:
    """Read a column's commas as separators of thousands or as decimal points, or refuse."""
    commas = texts[texts.str.contains(",")]
    if not len(commas) or not commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?").all():
        return texts.str.replace(",", ".")
    # If all have a comma, the two readings differ only in scale.
    if len(commas) < len(texts) and not (
        commas.str.count(",").gt(1).any() or texts.str.contains(".", regex=False).any()
    ):
        raise RecencyError(
            f"In the covariate {name}, the comma of {commas.iloc[0]} may mark thousands or "
            "decimals. Write numbers with a decimal point and no separator of thousands."
        )
    return texts.str.replace(",", "")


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
