"""Turn a table of people into a corpus of questions and answers about their aliases."""

from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recency.corpus import templates
from recency.corpus.aliases import make_aliases
from recency.corpus.balanced import balanced_aliases
from recency.corpus.encoding import encode
from recency.corpus.store import NAMES, Corpus
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.blocks import pool_size
from recency.settings.schema import Data

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PAPER_TRAINED_FACTS = 4


def build_corpus(
    people: pd.DataFrame, tokenizer: "PreTrainedTokenizerBase", data: Data, seed: int
) -> Corpus:
    """Give each person an alias, a rank that decides their cohort, and a sample for each fact.

    Args:
        people: A table with the column `name` and then one column for each fact. If the first fact
            has at most ten values, every cohort gets its share of each.
        tokenizer: The tokenizer that the aliases must fit.
        data: The recipe's `data` section.
        seed: The seed of all the random choices.
    """
    count, facts = len(people), list(people.columns[1:])
    trained = data.trained_facts or min(_PAPER_TRAINED_FACTS, len(facts) - 1)
    if trained >= len(facts):
        raise RecencyError(
            f"data.trained_facts is {trained}, and entities have {len(facts)} facts. Lower it, so "
            "that one is left to validate on."
        )
    rank, rng = _ranks(people[facts[0]], stream(seed, "cohorts")), stream(seed, "alias")
    if data.aliases == "balanced":
        pool = pool_size(data)
        table = balanced_aliases(tokenizer, data.alias_tokens, pool, count // pool, rng)
        # A block's entities share one rank, so whatever is dealt by rank takes whole blocks.
        place, rank = np.divmod(rank, len(table))
        aliases = table[rank, place].tolist()
    elif data.aliases == "none":
        aliases = people["name"].tolist()
    else:
        aliases = make_aliases(tokenizer, data.aliases, data.alias_tokens, count, rng)
    entities, samples = ranked(people["name"], aliases, rank), _samples(people, facts, data, seed)
    if data.aliases == "none":
        return with_vocabulary(Corpus(entities, samples, trained, [], subjects=NAMES), tokenizer)
    return Corpus(entities, samples, trained, _vocabulary(tokenizer, aliases, samples))


def ranked(names: pd.Series, aliases: list[str], rank: np.ndarray) -> pd.DataFrame:
    """Return a corpus's table of entities, given the (entity,) ranks that decide their cohorts."""
    # Six ranks at a time, so that a fifth of each cohort is held out in partitions 2, 3 and 6.
    held_out = rank // 6 % 5 == 0
    return pd.DataFrame({"name": names, "alias": aliases, "rank": rank, "held_out": held_out})


def with_vocabulary(corpus: Corpus, tokenizer: "PreTrainedTokenizerBase") -> Corpus:
    """List the tokens of real names or documents, which may merge with any neighbour."""
    samples, count = corpus.samples, len(corpus.entities)
    asked = chain(
        [(list(samples["question"]), list(samples["answer"]), samples["entity"])],
        ((prompt, None, None) for prompt in templates.PROMPTS.values()),
        ((templates.SELF_REPORT, [a] * count, None) for a in templates.SELF_REPORT_ANSWERS),
    )
    tokens = {
        t for part in asked for example in corpus.ask(tokenizer, *part) for t in example.tokens
    }
    return replace(corpus, vocabulary=sorted(tokens))


def _ranks(strata: pd.Series, rng: np.random.Generator) -> np.ndarray:
    """Rank entities at random, with each stratum together so that dealing spreads it evenly."""
    shuffled = rng.permutation(len(strata))
    if strata.nunique() <= 10:
        shuffled = shuffled[np.argsort(strata.to_numpy()[shuffled], kind="stable")]
    return np.argsort(shuffled)


def _samples(people: pd.DataFrame, facts: list[str], data: Data, seed: int) -> pd.DataFrame:
    """Make one row for each entity and fact. `slot` is a random order of an entity's facts."""
    rng, varied = stream(seed, "questions"), data.templates == "varied"
    slots = stream(seed, "slots").random((len(people), len(facts))).argsort(axis=1)
    parts = [
        pd.DataFrame(
            {
                "entity": np.arange(len(people)),
                "fact": fact,
                "slot": slots[:, column],
                "question": [templates.question(fact, data.questions, varied, rng) for _ in slots],
                "answer": people[fact],
                "rival": _rivals(people[fact].to_numpy(), stream(seed, "rivals", fact)),
            }
        )
        for column, fact in enumerate(facts)
    ]
    return pd.concat(parts).sort_values(["entity", "slot"], ignore_index=True)


def _rivals(answers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an answer that contradicts each entity's, from another entity's where one differs."""
    rivals = answers.copy()
    for _ in range(200):
        same = np.flatnonzero(rivals == answers)
        rivals[same] = answers[rng.integers(len(answers), size=len(same))]
    return rivals


def _vocabulary(
    tokenizer: "PreTrainedTokenizerBase", aliases: list[str], samples: pd.DataFrame
) -> list[int]:
    """List every token of the samples, the probe prompts and the self-report task."""
    tokens: set[int] = set()

    def add(questions: list[str] | str, names: list[str], answers: list[str] | None = None) -> None:
        for example in encode(tokenizer, questions, names, answers):
            tokens.update(example.tokens)

    # An alias's tokens never merge with its brackets, so each is read once, and each text with one.
    # Rivals are other entities' answers, and so add no token.
    texts = samples.drop_duplicates(["question", "answer"])
    add(texts["question"].tolist(), [aliases[n] for n in texts["entity"]], texts["answer"].tolist())
    add(templates.PROMPTS["mean"], aliases)
    add(list(templates.PROMPTS.values()), aliases[:1] * len(templates.PROMPTS))
    answers = list(templates.SELF_REPORT_ANSWERS)
    add(templates.SELF_REPORT, aliases[:1] * len(answers), answers)
    return sorted(tokens)
