"""Make a corpus of a user's documents, each of which is an entity with two samples of text."""

import hashlib
import heapq
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recency.corpus.build import ranked, with_vocabulary
from recency.corpus.copies import copy_groups, words
from recency.corpus.encoding import CHARACTERS_PER_TOKEN
from recency.corpus.store import DOCUMENTS, Corpus
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Data
from recency.tables.cells import MAX_CELL, cell_text, plain_text
from recency.tables.reading import read_table
from recency.tables.rows import column_key

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

FEWEST_WORDS = 8  # so that the trained text and the rest have a few tokens each
_TITLES = ("title", "name")
_OPENING = 6  # words, which name a document that has no title


def read_documents(
    path: Path, data: Data, counts: Counter[str] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the title, or "", and the start of the text of each document that is long enough.

    `counts` gains the number of documents that were "read", and of those too "short" to keep.
    """
    counts = Counter() if counts is None else counts
    text, titles = column_key(data.text_column), [data.name_column] if data.name_column else _TITLES
    wanted = f"the column {data.text_column} (data.text_column names another)"
    table = read_table(path, lambda keys: text in keys, wanted, [text, *map(column_key, titles)])
    table.require(titles if data.name_column else ())
    places = [table.index(key) for key in map(column_key, titles) if key in table.columns]
    place, longest = table.index(text), 2 * data.document_tokens * CHARACTERS_PER_TOKEN
    for line, row in table.rows:
        start = plain_text(row[place] if place < len(row) else None, path, line)[:longest]
        enough = len(words(start[: FEWEST_WORDS * CHARACTERS_PER_TOKEN], False)) >= FEWEST_WORDS
        counts["read" if enough else "short"] += 1
        if enough:
            yield cell_text(row, places[0])[:MAX_CELL] if places else "", start


def choose_documents(path: Path, data: Data, seed: int) -> pd.DataFrame:
    """Choose `data.entities` documents by a seeded hash of each, whatever the order of the rows.

    It says on stderr how many it read, and how many it dropped.
    """

    def lot(document: tuple[str, str]) -> bytes:
        return hashlib.blake2b(repr(document).encode(), key=str(seed).encode()).digest()

    counts: Counter[str] = Counter()
    chosen = heapq.nsmallest(data.entities, read_documents(path, data, counts), lot)
    why = f"\n  {counts['short']:,}: fewer than {FEWEST_WORDS} words" if counts["short"] else ""
    print(
        f"Read {counts['read']:,} documents. Dropped {counts['short']:,} rows.{why}",
        file=sys.stderr,
    )
    if len(chosen) < data.entities:
        raise RecencyError(
            f"data.entities is {data.entities:,}, and {path} has {len(chosen):,} documents of "
            f"{FEWEST_WORDS} words or more. Lower data.entities, or set it to null."
        )
    return pd.DataFrame(chosen, columns=["name", "text"])


def build_documents(
    documents: pd.DataFrame, tokenizer: "PreTrainedTokenizerBase", data: Data, seed: int
) -> Corpus:
    """Cut each document in two, and deal the documents at random with their copies together.

    The first `data.document_tokens` tokens are trained, or half of a document that has fewer than
    twice as many. As many again are the rest, which is never trained.
    """
    parts = pd.DataFrame(
        [_halves(text, tokenizer, data.document_tokens) for text in documents["text"]],
        columns=["text", "rest"],
    )
    groups = copy_groups(list(documents["text"]), list(parts["text"]))
    sizes = np.bincount(groups)
    if sizes.max() > len(groups) / 20:
        raise RecencyError(
            f"{sizes.max():,} of the {len(groups):,} documents are copies or near-copies of one, "
            f"such as {parts['text'][groups == sizes.argmax()].iloc[0]!r:.80}, and would have to "
            "share a cohort. Remove the copies or their common opening, or raise "
            "data.document_tokens."
        )
    rank = stream(seed, "cohorts").permutation(len(sizes))[groups]
    openings = [" ".join(text.split()[:_OPENING])[:MAX_CELL] for text in parts["text"]]
    aliases = [title or opening for title, opening in zip(documents["name"], openings, strict=True)]
    samples = parts.rename_axis("entity").reset_index().melt("entity", None, "fact", "answer")
    samples = samples.assign(slot=(samples["fact"] == "rest").astype(int), question="", rival="")
    samples = samples.sort_values(["entity", "slot"], ignore_index=True)
    entities = ranked(documents["name"], aliases, rank)
    return with_vocabulary(Corpus(entities, samples, 1, [], subjects=DOCUMENTS), tokenizer)


def _halves(text: str, tokenizer: "PreTrainedTokenizerBase", most: int) -> tuple[str, str]:
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ends = [end for _, end in encoded["offset_mapping"]]
    size = min(most, len(ends) // 2)
    return text[: ends[size - 1]], text[ends[size - 1] : ends[min(2 * most, len(ends)) - 1]]
