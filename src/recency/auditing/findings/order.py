"""Say which items are known better, and judge the order of training where the test is exact."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recency.auditing.findings import content
from recency.auditing.findings.losses import estimate, sign
from recency.auditing.inputs.items import DOCUMENTS, FEWEST, Items
from recency.auditing.running.panel import Reading
from recency.evidence import permutation
from recency.evidence.intervals import SCORE_INFLATION, Estimate

# Higher means better known in each. The first that the audit's models give is the one to go by.
READERS = {
    "loss_fall": "The fall in loss from the baseline model",
    "loss": "The model's loss, negated",
    "baseline_loss": "The baseline model's loss, negated",
}


class Order(NamedTuple):
    """The exact test of order: its verdict, the correlation, and the documents that it rests on."""

    verdict: str
    correlation: Estimate
    documents: int


@dataclass(frozen=True)
class Trends:
    """The scores that an audit's losses give each item, and their correlations with time."""

    items: Items
    model: Reading
    baseline: Reading | None
    seed: int

    @property
    def tokens(self) -> np.ndarray:
        """The number of each item's scored tokens, (item,)."""
        return self.of(self.model, "tokens").clip(1)

    def of(self, reading: Reading, column: str = "total") -> np.ndarray:
        """Return a column of a reading for the items alone, without the never-trained documents."""
        return reading.losses[column].to_numpy()[: len(self.items.names)]

    @property
    def values(self) -> dict[str, np.ndarray]:
        """Each of `READERS` that the models give, (item,), in nats a token of the model's."""
        now = self.of(self.model) / self.tokens
        if self.baseline is None:
            return {"loss": -now}
        before = self.of(self.baseline) / self.tokens
        return {"loss_fall": before - now, "loss": -now, "baseline_loss": -before}

    def covariates(self) -> dict[str, np.ndarray]:
        """Return what the correlations are adjusted for, each (item,), without any constant."""
        covariates = {"length in tokens": self.tokens, **self.items.covariates}
        if self.baseline:
            covariates["the baseline's loss"] = self.values["baseline_loss"]
        return {name: part for name, part in covariates.items() if len(set(part.tolist())) > 1}

    def _correlate(
        self, scores: np.ndarray, among: Mapping[str, np.ndarray], inflation: float = 1
    ) -> Estimate:
        items, rows = self.items, self.items.fresh
        groups = None if items.groups is None else items.groups[rows]
        arguments = scores[rows], items.times[rows], _design(among, rows), groups
        return permutation.partial_correlation(*arguments, inflation)

    def correlations(self) -> dict[str, Any]:
        """Return each reader's rank correlation with time, with the `adjusted` one inside it."""
        times = self.items.times[self.items.fresh]
        if len(times) < 2 * FEWEST or len(set(times)) < 2:
            return {}
        return {
            name: {
                **self._correlate(scores, {}),
                "adjusted": None
                if name == "baseline_loss"
                else self._correlate(scores, self.covariates()),
            }
            for name, scores in self.values.items()
        }

    def probe(self, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Treat a probe's held-out (item,) `scores` as a reader, and say what they add to losses.

        The `rivals` are the scores of the text and of the baseline model, which hold what content
        alone would add.
        """
        others = {f"reader {name}": part for name, part in {**self.values, **rivals}.items()}
        plain, adjusted, beyond = (
            self._correlate(scores, among, SCORE_INFLATION)
            for among in ({}, self.covariates(), self.covariates() | others)
        )
        return {**plain, "adjusted": adjusted, "beyond_loss": beyond, "adds": sign(beyond) > 0}

    def exact_test(self, by_trainer: bool) -> Order | str:
        """Test the order within each stage that was shuffled, kept one rate and taught something.

        Documents are compared only with those that were trained on equally often, since one with
        more exposures also tends to have a later last one.

        Args:
            by_trainer: Whether a Trainer's own record shows that the samples were shuffled. Any
                other claim of that is checked against their content.

        Returns:
            The result, or else why there is no test and what would allow one.
        """
        items, stages = self.items, self.items.last_stages
        if items.kind != DOCUMENTS or items.end is None or not self.baseline:
            return "It is tested on documents with steps. Give their log alone, with no --entities."
        falls, rows = self.values["loss_fall"], np.zeros(len(stages), bool)
        for place, stage in enumerate(items.stages):
            own = items.fresh & (stages == place)
            steady = len(set(items.rates[own])) == 1 and (items.rates[own] > 0).all()
            if stage.shuffled and steady and sign(estimate(falls[own])) > 0:
                rows |= own
        pairs = pd.Series(list(zip(stages, items.covariates["exposures"], strict=True)))
        strata, times = pd.factorize(pairs)[0], items.times[rows]
        if rows.sum() < 2 * FEWEST or len(set(times)) == len(set(stages[rows])):
            return (
                f"Time can be told from the learning rate only in a stage that taught {2 * FEWEST} "
                "or more documents in a random order, at a constant rate. Train one so."
            )
        if not by_trainer:
            texts = [items.names[at] for at in np.flatnonzero(rows)]
            numbers = [self.tokens[rows], self.values["baseline_loss"][rows]]
            if content.differs(texts, times, numbers, strata[rows], self.seed):
                return (
                    "The texts change with the step, so their order was not random. Shuffle them."
                )
        regressors = _design({**self.covariates(), "strata": strata.astype(str)}, rows)
        found = permutation.association(falls[rows], times, regressors, self.seed, strata[rows])
        return Order(permutation.order_verdict(found), found, int(rows.sum()))


def _design(covariates: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    return permutation.design({name: part[rows] for name, part in covariates.items()}, rows.sum())
