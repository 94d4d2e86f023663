"""Planted probes that read single tokens, or entities, under aliases like the paper's letters."""

import numpy as np
import pytest
from scipy import stats
from support import worlds
from support.planted import as_cache, cohorts, noise, null, planted

from recency.evidence import intervals
from recency.evidence.folds import make_task
from recency.evidence.seeds import Replication
from recency.evidence.tokens import misled_task, token_ceiling
from recency.evidence.verdicts import FOUND, NOT_RUN, judge
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.studies import explanations

COUNT, DRAWS = 4800, 100
TASK = make_task(cohorts(COUNT, 2), "D1", "D2", 0)
SIDE = 2.0 * TASK.late - 1


def aliases(rng, pool=700):
    """Some tokens are common and many are rare, so that the ceiling is near three quarters."""
    shares = 1 / (np.arange(pool) + 30)
    return rng.choice(pool, (COUNT, 3), p=shares / shares.sum())


def by_mean(slot, rng):
    return (np.bincount(slot, SIDE) / np.bincount(slot).clip(1))[slot]


def by_count(slot, rng):
    return np.bincount(slot, SIDE)[slot]


def by_last_cohort(slot, rng):
    return (np.bincount(slot, TASK.late) > 0)[slot]


def by_last_step(slot, rng):
    last = np.zeros(slot.max() + 1)
    np.maximum.at(last, slot, TASK.late + rng.random(COUNT))
    return last[slot]


def read(reader, tokens, rng):
    return sum(reader(slot, rng) for slot in tokens.T).astype(float)


def at_best_threshold(values):
    """No probe of `values` could do better on all the entities than this."""
    order = np.argsort(values)
    edges = np.flatnonzero(np.diff(values[order]) > 0)
    best = edges[np.cumsum(-SIDE[order])[edges].argmax()]
    return values - values[order][best : best + 2].mean()


def is_beyond_tokens(scores, tokens):
    ceiling = judge(intervals.accuracy(TASK, scores), null=token_ceiling(tokens, TASK))
    return FOUND in (ceiling, judge(intervals.accuracy(misled_task(tokens, TASK), scores)))


@pytest.mark.parametrize("pool", [300, 700, 2000])
@pytest.mark.parametrize("blur", [0, 1, 10])
@pytest.mark.parametrize("reader", [by_mean, by_count, by_last_cohort, by_last_step])
def test_a_reader_of_tokens_passes_no_more_often_than_chance_allows(reader, blur, pool):
    passes = 0
    for rng in map(np.random.default_rng, range(DRAWS // 2)):
        values = read(reader, tokens := aliases(rng, pool), rng)
        values += blur * values.std() * rng.standard_normal(COUNT)
        passes += is_beyond_tokens(at_best_threshold(values), tokens)
    assert passes <= stats.binom.ppf(0.99, DRAWS // 2, 0.025)


def test_a_reader_of_entities_passes_from_under_the_ceiling():
    for rng in map(np.random.default_rng, range(DRAWS)):
        tokens, scores = aliases(rng), 0.4 * SIDE + rng.standard_normal(COUNT)
        assert TASK.accuracy(scores) < token_ceiling(tokens, TASK) - 0.05
        assert is_beyond_tokens(scores, tokens)


def test_the_misled_entities_by_hand():
    """Token 0 is mostly early, token 1 mostly late, and only late aliases have token 9."""
    late = np.array([0, 0, 0, 1, 1, 1, 1, 0] * 30, bool)
    task = make_task(np.where(late, "b", "a"), "a", "b", 0)
    slot = np.array([0, 0, 0, 0, 1, 1, 1, 1] * 30)
    tokens = np.column_stack([slot, slot, slot, np.zeros(240, int)])
    tokens[3, 3] = 9
    assert list(np.flatnonzero(misled_task(tokens, task).used)) == list(range(7, 240, 4))
    assert misled_task(np.zeros((240, 1), int), task) is None


@pytest.mark.parametrize(
    ("reads", "explanation", "words"),
    [
        ("entities", "entities", "is beyond single tokens, since it reads 0.6"),
        ("tokens", "tokens", "entities whose tokens were mostly seen in the other cohort"),
    ],
)
def test_a_fitted_probe_under_the_ceiling_is_explained_by_evidence(reads, explanation, words):
    rng, resid = np.random.default_rng(0), noise(COUNT, 0)
    tokens = aliases(rng)
    resid[:, -1, -1, 0] += 0.45 * SIDE if reads == "entities" else 2 * read(by_mean, tokens, rng)
    probed = probe(as_cache(resid, cohorts(COUNT, 2)), prober=Prober())
    metrics = explanations.explain(
        probed, None, null(count=COUNT), worlds.readers(COUNT, 0, 0, tokens)
    )
    assert metrics["probe"]["ci_high"] < metrics["token_ceiling"]
    assert metrics["explanation"] == explanation and words in explanations.sentence(metrics)


def test_seeds_from_before_a_claim_existed_did_not_run_it():
    claim = next(claim for claim in explanations.claims("") if claim.path == "readers.both")
    measured = {"readers": {"both": {"value": 0.9, "ci_low": 0.8, "ci_high": 1.0}}}
    earlier, some = Replication(claim, [{}, {}]), Replication(claim, [{}, measured])
    assert (earlier.estimate, earlier.verdict) == ("", NOT_RUN)
    assert (some.estimate, some.verdict) == ("0.900 [0.800, 1.000]", FOUND)


@pytest.mark.parametrize(("left", "explanation"), [(0.06, "tokens"), (0.6, "undecided")])
def test_a_paired_fall_of_most_of_the_signal_at_the_reset_is_evidence_of_tokens(left, explanation):
    """With 600 entities the reset's own interval is too wide to rule an effect out."""
    labels, tokens = cohorts(600, 2), np.arange(1800).reshape(600, 3)
    caches = [planted([-size, size], 600, seed=1) for size in (0.7, left)]
    probed, readers = probe(caches[0], prober=Prober()), worlds.readers(600, 0, 0, tokens)
    metrics = explanations.explain(probed, None, null(count=len(labels)), readers, reset=caches[1])
    assert metrics["embeddings_reset"]["ci_high"] > 0.55
    assert metrics["explanation"] == explanation
    assert "once the embeddings are put back" in explanations.sentence(metrics)


def test_a_fall_of_just_half_the_signal_passes_no_more_often_than_chance_allows():
    passes = 0
    for rng in map(np.random.default_rng, range(DRAWS * 4)):
        blur = rng.standard_normal(COUNT)
        before, after = (stats.norm.ppf(share) * SIDE + blur for share in (0.8, 0.65))
        passes += judge(intervals.most_lost(TASK, before, after), null=0) == FOUND
    assert passes <= stats.binom.ppf(0.99, DRAWS * 4, 0.025)
