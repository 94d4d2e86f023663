"""Measure each cohort's losses and recall during training, on a fixed sample of its entities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recency.corpus.samples import EncodedSamples
from recency.corpus.store import Corpus, cohort_name
from recency.models.precision import autocast
from recency.models.runner import Runner
from recency.models.scoring import score

Curves = list[dict[str, Any]]  # each has epoch, cohort, softmax, measure and value


def watched(corpus: Corpus, samples: pd.DataFrame, partition: int, count: int) -> pd.DataFrame:
    """Keep the `samples` of about `count` entities, equally many from each cohort."""
    entities = samples["entity"].drop_duplicates()
    # Ranks follow the stratifying fact and CVDB's rows follow fame; aliases follow neither.
    entities = entities.iloc[np.argsort(corpus.aliases(entities))]
    cohorts = corpus.cohorts(partition)[entities]
    chosen = entities.groupby(cohorts).head(max(1, count // partition))
    return samples[samples["entity"].isin(chosen)]


@dataclass(frozen=True)
class Evaluator:
    """Scores the same samples after each epoch.

    Attributes:
        train: Samples of trained facts, from every cohort.
        validation: Samples that are never trained on.
        answer_only: Whether losses cover just the answers.
        vocabulary: The setting `train.softmax`, with which the curves are labelled.
        precision: The setting `train.precision`.
    """

    train: EncodedSamples
    validation: EncodedSamples
    answer_only: bool
    vocabulary: str
    precision: str

    def evaluate(self, runner: Runner, epoch: int) -> Curves:
        """Return each cohort's training loss, recall and validation loss after `epoch` epochs."""
        rows = []
        for split, encoded in (("train", self.train), ("validation", self.validation)):
            with autocast(runner.device, self.precision):
                scores = score(runner, encoded.examples, self.answer_only)
            for cohort in np.unique(encoded.cohorts):
                in_cohort = encoded.cohorts == cohort
                values = {
                    f"{split}_loss": scores.loss[in_cohort].sum() / scores.tokens[in_cohort].sum()
                }
                if split == "train":
                    values["recall"] = scores.recalled[in_cohort].mean()
                label = {"epoch": epoch, "cohort": cohort_name(cohort), "softmax": self.vocabulary}
                rows += [{**label, "measure": k, "value": float(v)} for k, v in values.items()]
        return rows
