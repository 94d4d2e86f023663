"""Balanced aliases, and the token ceiling."""

import re

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import planted, toys
from support.projects import recipe
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from recency.corpus import aliases
from recency.corpus.balanced import block_design
from recency.corpus.build import build_corpus
from recency.corpus.encoding import encode
from recency.corpus.generated import generate
from recency.corpus.templates import PROMPTS, fill
from recency.evidence.folds import make_task
from recency.evidence.tokens import token_ceiling
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.settings.schema import Data


def metaspace_tokenizer():
    """Like Llama 2's: no bytes, and a mark for the space."""
    core = Tokenizer(models.BPE(unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    core.decoder = decoders.Metaspace()
    texts = [fill(q, word)[0] + f" {word}" for q in PROMPTS.values() for word in aliases._ANIMALS]
    core.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


def alias_tokens(corpus, tokenizer, prompt=PROMPTS["mean"]):
    examples = encode(tokenizer, prompt, corpus.entities["alias"].tolist())
    return np.array([e.tokens[e.alias.start : e.alias.stop] for e in examples])


@pytest.mark.parametrize("make", [toys.make_tokenizer, metaspace_tokenizer])
def test_every_cohort_fold_and_held_out_set_holds_each_token_equally_often(make):
    tokenizer, data = make(), Data(entities=360, aliases="balanced")
    corpus = build_corpus(generate(360, stream(0)), tokenizer, data, 0)
    assert corpus.entities["alias"].is_unique
    male = (corpus.samples.query("fact == 'gender'")["answer"] == "male").to_numpy()
    for prompt in PROMPTS.values():
        tokens = alias_tokens(corpus, tokenizer, prompt)
        for partition in (2, 3, 6):
            cohorts = corpus.cohorts(partition)
            task = make_task(cohorts, 1, partition, 0, corpus.blocks)
            assert token_ceiling(tokens, task) == 0.5 and male[cohorts == 1].mean() == 0.5
            for rows in (*(task.folds == k for k in range(5)), corpus.entities["held_out"]):
                for slot in tokens[np.asarray(rows) & (cohorts == 1)].T:
                    counts = np.unique(slot, return_counts=True)[1]
                    assert len(counts) == 12 and np.ptp(counts) == 0


@given(st.integers(2, 4), st.integers(3, 9), st.integers(1, 30), st.integers(0, 99))
def test_a_block_uses_each_word_once_and_no_alias_repeats(tokens, pool, blocks, seed):
    blocks = min(blocks, pool if tokens == 2 else pool ** (tokens - 1) // 2)
    design = block_design(tokens, pool, blocks, stream(seed))
    assert (np.sort(design, axis=1) == np.arange(pool)[:, None]).all()
    assert len({tuple(row) for row in design.reshape(-1, tokens)}) == pool * blocks


def test_folds_that_cut_blocks_would_read_below_chance():
    design = block_design(3, 20, 30, stream(0)).reshape(600, 3)
    resid = np.zeros((600, 1, 2, 60), np.float32)
    resid[:, 0, 1] = np.eye(20)[design].reshape(600, 60)  # perfect memory of the tokens
    blocks = np.arange(600) // 20
    labels = planted.cohorts(30, 2)[blocks]
    cache = planted.as_cache(resid, labels, coordinates={"block": ("entity", blocks)})
    assert probe(cache).accuracy == pytest.approx(0.5, abs=0.03)
    assert Prober().grid(cache, make_task(labels, "D1", "D2", 0)).headline()["accuracy"] < 0.35


def test_the_token_ceiling_by_hand_and_for_words(tokenizer):
    # Slot 0 is worth -1, 0 and +1 for its tokens 1, 2 and 3, and slot 1 nothing.
    tokens = np.resize([[1, 7], [2, 7], [2, 7], [3, 7]], (20, 2))
    task = make_task(planted.cohorts(20, 2), "D1", "D2", 0)
    assert token_ceiling(tokens, task) == 0.75
    corpus = build_corpus(generate(60, stream(0)), tokenizer, Data(aliases="words"), 0)
    words = token_ceiling(alias_tokens(corpus, tokenizer), make_task(corpus.cohorts(2), 1, 2, 0))
    assert words > 0.95 and corpus.blocks is None


@pytest.mark.parametrize(
    "settings", [["data.entities=1001"], ["data.entities=16000", "studies=[six_cohorts]"]]
)
def test_counts_that_do_not_divide_are_answered_with_some_that_do(settings):
    with pytest.raises(RecencyError, match="do not divide") as refusal:
        recipe("data.aliases=balanced", *settings)
    pool, *counts = re.findall(r"\d+", str(refusal.value).partition("With")[2])
    for count in counts:
        fixed = (f"data.entities={count}", f"data.alias_pool={pool}", "studies=[core,six_cohorts]")
        assert recipe("data.aliases=balanced", *fixed).data.entities == int(count)


def test_the_pool_suits_the_count():
    pools = [
        recipe("data.aliases=balanced", f"data.entities={n}").data.alias_pool
        for n in (120, 3600, 16000)
    ]
    assert pools == [12, 40, 40] and recipe().data.alias_pool is None
    with pytest.raises(RecencyError, match="Raise data.alias_tokens"):
        recipe("data.aliases=balanced", "data.alias_tokens=2", "data.alias_pool=10")
