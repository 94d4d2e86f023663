"""What a row of the checkpoint tree trains on, and in what order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recency.corpus.encoding import Example
from recency.corpus.store import Corpus
from recency.corpus.templates import SELF_REPORT, SELF_REPORT_ANSWERS
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Row

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class EncodedSamples:
    """Tokenised samples, each with its entity's row number and its cohort's number."""

    examples: list[Example]
    entities: np.ndarray  # of each example
    cohorts: np.ndarray


def samples_for(corpus: Corpus, row: Row) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training and the validation samples of every cohort, under the row's task."""
    cohorts = corpus.cohorts(row.partition)
    if row.task == "self_report":
        answers = np.array(SELF_REPORT_ANSWERS)[cohorts - 1]
        asked = pd.DataFrame({"entity": range(len(cohorts)), "answer": answers})
        asked["question"] = SELF_REPORT
        held_out = corpus.entities["held_out"].to_numpy()
        return asked[~held_out], asked[held_out]
    trained = corpus.trained(row.facts)
    if trained.empty:
        raise RecencyError(f"facts: {row.facts} needs data.trained_facts of two or more.")
    if row.task == "contradiction":
        changed = np.isin(cohorts[trained["entity"]], row.cohorts)
        trained = trained.assign(answer=trained["rival"].where(changed, trained["answer"]))
    return trained, corpus.samples[corpus.samples["slot"] >= corpus.trained_facts]


def one_epoch(corpus: Corpus, row: Row) -> pd.DataFrame:
    """Return the samples that `row` trains on in one epoch, each as often as it is repeated."""
    parts, cohorts = [], corpus.cohorts(row.partition)
    for part in row.mixture:
        trained, _ = samples_for(
            corpus, row.model_copy(update=part.model_dump(exclude={"repeats"}))
        )
        parts += [trained[np.isin(cohorts[trained["entity"]], part.cohorts)]] * part.repeats
    return pd.concat(parts)


def encode_samples(
    corpus: Corpus, tokenizer: "PreTrainedTokenizerBase", samples: pd.DataFrame, partition: int
) -> EncodedSamples:
    """Tokenise `samples`, which has the columns entity, question and answer."""
    entities = samples["entity"].to_numpy()
    questions, answers = samples["question"].tolist(), samples["answer"].tolist()
    examples = corpus.ask(tokenizer, questions, answers, entities)
    return EncodedSamples(examples, entities, corpus.cohorts(partition)[entities])


def epoch_order(cohorts: np.ndarray, row: Row, rng: np.random.Generator) -> np.ndarray:
    """Return the order of one epoch's samples, given each one's cohort number, (sample,).

    The order is random. A sequential row takes its cohorts one after another, each shuffled.
    """
    order = rng.permutation(len(cohorts))
    if row.order == "sequential":
        turn = pd.Index(row.cohorts).get_indexer(cohorts[order])
        order = order[np.argsort(turn, kind="stable")]
    return order
