"""Define the corpus that a run trains on, and save it in a folder with a manifest."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recency.corpus.encoding import Example, encode, encode_documents
from recency.plumbing.files import replacing
from recency.plumbing.hashing import hash_value
from recency.plumbing.manifests import read_manifest, write_manifest

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

ALIASES, NAMES, DOCUMENTS = "aliases", "names", "documents"


def cohort_name(number: int) -> str:
    """Return the label of a cohort that is counted from 1, such as "D2"."""
    return f"D{number}"


@dataclass(frozen=True)
class Corpus:
    """The entities of a run under their aliases, with a question and an answer for each fact.

    Attributes:
        entities: One row for each entity, with its real `name`, its `alias`, the `rank` that
            decides its cohort, and whether it is `held_out` of the self-report fine-tune.
        samples: One row for each entity and fact, with the `entity`'s row number, the `fact`, its
            `slot` in a random order of that entity's facts, the `question`, the `answer`, and a
            `rival` answer that contradicts it.
        trained_facts: The number of each entity's slots that are trained. The rest give the
            validation loss.
        vocabulary: The id of every token in the samples, the probe prompts and the self-report
            task.
        digest: A hash that identifies a stored corpus. It is empty unless the corpus was loaded.
        subjects: `ALIASES`; `NAMES`, where each alias is the real name; or `DOCUMENTS`. A document
            has no questions. Its alias is its title or its first words, and its two answers are
            the text that is trained and the text that follows.
    """

    entities: pd.DataFrame
    samples: pd.DataFrame
    trained_facts: int
    vocabulary: list[int]
    digest: str = ""
    subjects: str = ALIASES

    def first_fact(
        self, tokenizer: "PreTrainedTokenizerBase", answer: str = "answer"
    ) -> list[Example]:
        """Tokenise each entity's first trained fact, with its true `answer` or with its `rival`."""
        samples = self.samples[self.samples["slot"] == 0]
        return self.ask(tokenizer, list(samples["question"]), list(samples[answer]))

    def ask(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        questions: Sequence[str] | str,
        answers: Sequence[str] | None = None,
        entities: np.ndarray | pd.Series | None = None,
    ) -> list[Example]:
        """Tokenise a question about each of `entities`, by default all, with any `answers`.

        A document's samples have an empty question, and are their text alone.
        """
        if self.subjects == DOCUMENTS and answers is not None and not any(questions):
            return encode_documents(tokenizer, answers)
        aliases = self.entities["alias"].tolist() if entities is None else self.aliases(entities)
        return encode(tokenizer, questions, aliases, answers, self.subjects == ALIASES)

    def cohorts(self, partition: int) -> np.ndarray:
        """Deal the entities by rank into `partition` cohorts; return each one's number, from 1."""
        return self.entities["rank"].to_numpy() % partition + 1

    @property
    def blocks(self) -> np.ndarray | None:
        """The block that each entity is in, (entity,), or None if each stands alone.

        Balanced aliases come in blocks, and so do a document's copies.
        """
        rank = self.entities["rank"]
        return None if rank.is_unique else rank.to_numpy()

    def softmax_tokens(self, softmax: str) -> list[int] | None:
        """Return the tokens that this `train.softmax` normalises over, or None for all tokens."""
        return self.vocabulary if softmax == "corpus" else None

    def aliases(self, entities: np.ndarray | pd.Series) -> list[str]:
        """Return the aliases of the entities with these row numbers."""
        return self.entities["alias"].to_numpy()[entities].tolist()

    def trained(self, facts: str = "all") -> pd.DataFrame:
        """Return "all" the trained samples, or the "early" or "late" half of each entity's."""
        half = self.trained_facts // 2
        low, high = {"all": (0, self.trained_facts), "early": (0, half), "late": (half, 2 * half)}[
            facts
        ]
        return self.samples[self.samples["slot"].between(low, high - 1)]


def write_rows(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` as JSON lines."""
    frame.to_json(path, orient="records", lines=True, force_ascii=False)


def read_rows(path: Path) -> pd.DataFrame:
    """Read JSON lines into a table, without the guessing of types that pandas would do."""
    with path.open("rb") as file:
        return pd.DataFrame(map(json.loads, file))


def save_corpus(corpus: Corpus, folder: Path) -> None:
    """Write a corpus and its manifest into `folder`, whole or not at all."""
    with replacing(folder) as draft:
        draft.mkdir()
        write_rows(corpus.entities, draft / "entities.jsonl")
        write_rows(corpus.samples, draft / "samples.jsonl")
        record: dict[str, Any] = {
            "trained_facts": corpus.trained_facts,
            "vocabulary": corpus.vocabulary,
        }
        if corpus.subjects != ALIASES:
            record["subjects"] = corpus.subjects
        write_manifest(draft, "corpus", record)


def load_corpus(folder: Path) -> Corpus:
    """Read the corpus in `folder`, after checking its files against their manifest."""
    record = read_manifest(folder, "corpus")
    entities, samples = (read_rows(folder / f"{name}.jsonl") for name in ("entities", "samples"))
    counts = record["trained_facts"], record["vocabulary"]
    return Corpus(entities, samples, *counts, hash_value(record), record.get("subjects", ALIASES))
