"""The corpus and its folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recency.plumbing.files import hash_value, read_manifest, replacing, write_manifest


def cohort_name(number: int) -> str:
    """The label of a cohort, counted from 1."""
    return f"D{number}"


@dataclass(frozen=True)
class Corpus:
    """Aliased entities and their samples. `digest` identifies a stored one."""

    entities: pd.DataFrame  # name, alias, rank, held_out
    samples: pd.DataFrame  # entity, fact, slot, question, answer, rival
    trained_facts: int  # an entity's slots below this are trained, the rest validate
    vocabulary: list[int]  # every token of samples, probe prompts and self-report
    digest: str = ""

    def cohorts(self, partition: int) -> np.ndarray:
        """Each entity's cohort, from 1: the ranks dealt out in turn."""
        return self.entities["rank"].to_numpy() % partition + 1

    @property
    def blocks(self) -> np.ndarray | None:
        """Each entity's block of balanced aliases, (entity,); None for other aliases."""
        rank = self.entities["rank"]
        return None if rank.is_unique else rank.to_numpy()

    def softmax_tokens(self, softmax: str) -> list[int] | None:
        """The tokens that `train.softmax` normalises over; None for the whole vocabulary."""
        return self.vocabulary if softmax == "corpus" else None

    def aliases(self, entities: np.ndarray | pd.Series) -> list[str]:
        """Of the entities with these row numbers."""
        return self.entities["alias"].to_numpy()[entities].tolist()

    def trained(self, facts: str = "all") -> pd.DataFrame:
        """The trained samples, or the `early` or `late` half of each entity's."""
        half = self.trained_facts // 2
        low, high = {"all": (0, self.trained_facts), "early": (0, half), "late": (half, 2 * half)}[
            facts
        ]
        return self.samples[self.samples["slot"].between(low, high - 1)]


def write_rows(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` as JSON lines."""
    frame.to_json(path, orient="records", lines=True, force_ascii=False)


def read_rows(path: Path) -> pd.DataFrame:
    """Read JSON lines with no guessing of types."""
    with path.open("rb") as file:
        return pd.DataFrame(map(json.loads, file))


def save_corpus(corpus: Corpus, folder: Path) -> None:
    """Write `folder`, whole or not at all."""
    with replacing(folder) as draft:
        draft.mkdir()
        write_rows(corpus.entities, draft / "entities.jsonl")
        write_rows(corpus.samples, draft / "samples.jsonl")
        record = {"trained_facts": corpus.trained_facts, "vocabulary": corpus.vocabulary}
        write_manifest(draft, "corpus", record)


def load_corpus(folder: Path) -> Corpus:
    """Read `folder`, after checking it against its manifest."""
    record = read_manifest(folder, "corpus")
    entities, samples = (read_rows(folder / f"{name}.jsonl") for name in ("entities", "samples"))
    return Corpus(
        entities, samples, record["trained_facts"], record["vocabulary"], hash_value(record)
    )
