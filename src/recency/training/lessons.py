"""What a row of the checkpoint tree trains on, and in what order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recency.corpus.encoding import Example, encode
from recency.corpus.store import Corpus
from recency.corpus.templates import SELF_REPORT, SELF_REPORT_ANSWERS
from recency.errors import RecencyError
from recency.recipe.schema import Row


@dataclass(frozen=True)
class Lesson:
    examples: list[Example]
    entities: np.ndarray  # of each example
    cohorts: np.ndarray


def samples_for(corpus: Corpus, row: Row) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and validation samples of every cohort, under the row's task."""
    cohorts = corpus.cohorts(row.partition)
    if row.task == "self_report":
        answers = np.array(SELF_REPORT_ANSWERS)[cohorts - 1]
        asked = pd.DataFrame({"entity": range(len(cohorts)), "answer": answers})
        asked["question"] = SELF_REPORT
        held_out = corpus.entities["held_out"].to_numpy()
        return asked[~held_out], asked[held_out]
    trained = corpus.trained(row.facts)
    if trained.empty:
        raise RecencyError(f"facts: {row.facts} needs two or more trained facts for each entity.")
    if row.task == "contradiction":
        changed = np.isin(cohorts[trained["entity"]], row.cohorts)
        trained = trained.assign(answer=trained["rival"].where(changed, trained["answer"]))
    return trained, corpus.samples[corpus.samples["slot"] >= corpus.trained_facts]


def make_lesson(corpus: Corpus, tokenizer: Any, samples: pd.DataFrame, partition: int) -> Lesson:
    entities = samples["entity"].to_numpy()
    questions, answers = samples["question"].tolist(), samples["answer"].tolist()
    examples = encode(tokenizer, questions, corpus.aliases(entities), answers)
    return Lesson(examples, entities, corpus.cohorts(partition)[entities])


def epoch_order(lesson: Lesson, row: Row, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(lesson.examples))
    if row.order == "sequential":
        turn = pd.Index(row.cohorts).get_indexer(lesson.cohorts[order])
        order = order[np.argsort(turn, kind="stable")]
    return order
