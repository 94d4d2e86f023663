import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import toys

from recency.corpus.aliases import make_aliases
from recency.corpus.build import build_corpus
from recency.corpus.encoding import encode
from recency.corpus.eras import era, read_era
from recency.corpus.generated import generate
from recency.corpus.samples import encode_samples, epoch_order, one_epoch, samples_for
from recency.corpus.store import load_corpus, save_corpus
from recency.corpus.templates import PROMPTS
from recency.plumbing.errors import RecencyError
from recency.plumbing.seeds import stream
from recency.settings.schema import Data, Row


@pytest.fixture(scope="module")
def corpus(tokenizer):
    return build_corpus(generate(240, stream(0)), tokenizer, Data(templates="varied"), 0)


@pytest.mark.parametrize(("style", "length"), [("letters", 3), ("phrases", 5), ("words", 3)])
def test_aliases_are_unique_and_exactly_as_long_in_every_prompt(tokenizer, style, length):
    aliases = make_aliases(tokenizer, style, length, 300, stream(0))
    assert len(set(aliases)) == 300
    for prompt in PROMPTS.values():
        before, after = f"Q: {prompt}\nA:".split("{alias}")
        frame = len(tokenizer(f"{before}<|").input_ids) + len(tokenizer(f"|>{after}").input_ids)
        sizes = {len(tokenizer(f"{before}<|{alias}|>{after}").input_ids) for alias in aliases}
        assert sizes == {frame + length}


def test_impossible_aliases_are_refused(tokenizer):
    with pytest.raises(RecencyError, match="too few phrases aliases of 2 tokens"):
        make_aliases(tokenizer, "phrases", 2, 100, stream(0))


@pytest.mark.parametrize("bos", [False, True])
def test_bos_comes_once_and_a_prompt_is_the_start_of_its_sample(bos):
    tokenizer = toys.make_tokenizer(bos)
    (prompt,), (sample,) = (encode(tokenizer, "Who is {alias}?", ["ab"], a) for a in (None, ["US"]))
    assert tokenizer.decode(sample.tokens) == "<s>" * bos + "Q: Who is <|ab|>?\nA: US\n"
    assert sample.tokens[: sample.answer] == prompt.tokens
    assert tokenizer.decode([sample.tokens[at] for at in sample.alias]) == "ab"


@pytest.mark.parametrize("partition", [2, 3, 6])
def test_cohorts_are_balanced(corpus, partition):
    cohorts = corpus.cohorts(partition)
    male = (corpus.samples.query("fact == 'gender'")["answer"] == "male").to_numpy()
    for rows, share in ((slice(None), 1), (male, 1 / 2), (corpus.entities["held_out"], 1 / 5)):
        assert np.bincount(cohorts[rows])[1:].tolist() == [240 / partition * share] * partition


def test_four_of_six_facts_are_trained_and_no_probe_prompt_is(corpus):
    assert (corpus.trained().groupby("entity")["fact"].nunique() == 4).all()
    assert (corpus.samples.groupby("entity")["fact"].nunique() == 6).all()
    early, late = (corpus.trained(half) for half in ("early", "late"))
    assert len(early) == len(late) == 480 and not set(early.index) & set(late.index)
    assert corpus.samples["question"].nunique() > 500
    assert not any(p in q for p in PROMPTS.values() for q in corpus.samples["question"])


def test_what_each_task_trains_on(corpus, tokenizer):
    row = {"parent": "base", "partition": 2, "cohorts": [1, 2], "epochs": 1}
    taught, held = samples_for(corpus, Row(**row, task="self_report"))
    assert set(held["entity"]) == set(np.flatnonzero(corpus.entities["held_out"]))
    assert not set(taught["entity"]) & set(held["entity"])
    assert ((taught["answer"] == "B") == (corpus.cohorts(2)[taught["entity"]] == 2)).all()
    changed = samples_for(corpus, Row(**{**row, "cohorts": [1]}, task="contradiction"))[0]
    differs = changed["answer"] != corpus.trained()["answer"]
    assert (differs == (corpus.cohorts(2)[changed["entity"]] == 1)).all()
    encoded = encode_samples(corpus, tokenizer, corpus.trained(), 2)
    order = epoch_order(
        encoded.cohorts, Row(**{**row, "cohorts": [2, 1]}, order="sequential"), stream(0)
    )
    assert encoded.cohorts[order].tolist() == [2] * 480 + [1] * 480


def test_a_mixture_holds_each_sample_as_often_as_its_part_says(corpus):
    parts = [{"cohorts": [1], "repeats": 3}, {"cohorts": [2], "facts": "late"}]
    samples = one_epoch(
        corpus, Row(parent="base", partition=3, cohorts=[1, 2], epochs=1, parts=parts)
    )
    counts = np.bincount(samples["entity"], minlength=240)
    assert [set(counts[corpus.cohorts(3) == k]) for k in (1, 2, 3)] == [{12}, {2}, {0}]


def test_text_that_looks_like_numbers_or_nulls_survives_the_store(tokenizer, tmp_path):
    people = generate(60, stream(0)).assign(
        name="007", birth="2001", region="null", gender="é\u2028a"
    )
    corpus = build_corpus(people, tokenizer, Data(), 0)
    save_corpus(corpus, tmp_path / "c")
    loaded = load_corpus(tmp_path / "c")
    assert loaded.samples.to_dict() == corpus.samples.to_dict()
    assert loaded.entities.to_dict() == corpus.entities.to_dict()


def test_a_seed_gives_the_same_bytes_in_any_process(toy_model, tmp_path):
    script = f"""
import sys, pathlib, transformers
from recency.corpus import build, generated, store
from recency.settings.schema import Data
from recency.plumbing.seeds import stream
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file="{toy_model}/tokenizer.json")
for seed in (0, 1):
    data = Data(aliases="words", templates="varied")
    corpus = build.build_corpus(generated.generate(90, stream(seed)), tokenizer, data, seed)
    store.save_corpus(corpus, pathlib.Path(sys.argv[1], str(seed)))
"""
    for salt in "12":
        environment = {**os.environ, "PYTHONHASHSEED": salt}
        subprocess.run([sys.executable, "-c", script, tmp_path / salt], env=environment, check=True)
    first, again, other = (load_corpus(tmp_path / name).digest for name in ("1/0", "2/0", "1/1"))
    assert first == again != other


def test_generated_answers_are_as_skewed_as_cvdbs():
    people = generate(16_000, stream(0))
    for fact, top, distinct in (
        ("occupation", 0.21, 730),
        ("nationality", 0.28, 484),
        ("region", 0.5, 5),
    ):
        shares = people[fact].value_counts(normalize=True)
        assert shares.iloc[0] == pytest.approx(top, abs=0.04)
        assert len(shares) == pytest.approx(distinct, rel=0.15)


def test_eras():
    years = (-384, -1, 0, 100, 101, 1111, 1900, 1901, 1999, 2000)
    assert [era(year) for year in years] == [
        *("4th century BC", "1st century BC", "1st century", "1st century", "2nd century"),
        *("12th century", "19th century", "1900s", "1990s", "2000"),
    ]


@given(st.integers(-4000, 2030))
def test_a_year_and_its_era_read_as_that_era(year):
    assert read_era(str(year)) == read_era(f"{year:,}") == read_era(era(year)) == era(year)
