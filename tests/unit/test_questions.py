"""An audit's statistics on planted losses: the exact test of order, content, and the imprint."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recency.auditing.findings import content
from recency.auditing.findings.imprints import Imprints
from recency.auditing.findings.order import Trends
from recency.auditing.inputs.items import DOCUMENTS, Clock, Items, Members, Phase, Texts
from recency.auditing.running.panel import Reading
from recency.evidence import intervals, permutation

STEPS = np.repeat(np.arange(1.0, 151), 4)
CONSTANT, LINEAR = np.ones(600), 1 - (STEPS - 1) / 150
FADING = np.exp((STEPS - 150) / 100)
TWO_STAGES = [Phase("a", 1, 75, True), Phase("b", 76, 150, True)]


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 199)


def log(rates=CONSTANT, steps=STEPS, **more):
    names, clock = list(map(str, range(len(steps)))), Clock("steps", "Step", "")
    items = Items(names, steps.astype(str), [], clock, steps, rates, Counter(), DOCUMENTS)
    usual = {"stages": [Phase("1", 1, 150, True)], "covariates": {"exposures": CONSTANT}}
    return replace(items, **usual | more)


def reading(total):
    return Reading(pd.DataFrame({"total": total, "tokens": 1}))


def verdict(items, imprint, seed=0, by_trainer=True):
    rng = np.random.default_rng(seed)
    base = rng.normal(5, 0.5, len(imprint))
    after = 0.8 * base + rng.normal(0, 0.2, len(imprint)) - imprint
    found = Trends(items, reading(after), reading(base), 0).exact_test(by_trainer)
    return None if isinstance(found, str) else found.verdict  # Text says why there is no test.


@pytest.mark.parametrize(
    ("items", "imprint", "answer"),
    [
        (log(), FADING, "supported"),
        (log(), FADING[::-1], "reversed"),
        (log(LINEAR), FADING, None),
        (log(np.nan * CONSTANT), FADING, None),
        (log(stages=[Phase("1", 1, 150, False)]), FADING, None),
        (log(), FADING - 4, None),  # It diverged.
        (log(stages=TWO_STAGES), 1.0 * (STEPS > 75), "no evidence"),
        (log(1.0 + (STEPS > 75), stages=TWO_STAGES), FADING, "supported"),
    ],
)
def test_order_is_judged_only_where_its_test_is_exact(items, imprint, answer):
    assert verdict(items, imprint) == answer


def test_a_claim_of_a_random_order_is_checked_against_the_content(monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 999)
    items = log(names=[f"{'old' if step < 75 else 'new'} ship {step % 7}" for step in STEPS])
    assert verdict(items, FADING) == "supported" and not verdict(items, FADING, by_trainer=False)


def test_documents_that_are_repeated_and_so_end_later_are_no_evidence_of_order():
    verdicts = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        counts = rng.integers(1, 30, 600)
        steps = np.array([rng.integers(1, 151, count).max() for count in counts], float)
        items = log(steps=steps, covariates={"exposures": counts})
        verdicts += verdict(items, 3.0 * (counts > 2), seed) != "no evidence"
    assert verdicts <= stats.binom.ppf(0.995, 100, 0.05)


@pytest.mark.parametrize(("drift", "fewest", "most"), [(0, 0, 3), (0.6, 36, 40)])
def test_content_that_drifts_is_seen_and_steady_content_is_not(drift, fewest, most, monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 999)
    times, seen = np.arange(200.0), 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        stock = rng.random(200) < 0.3 + drift * (times / 200 - 0.5)
        texts = [" ".join(map(str, rng.integers(300, size=12))) for _ in times]
        texts = np.where(stock, np.char.add("In computing, ", texts), texts).tolist()
        seen += content.differs(texts, times, [], 0 * times, seed)
    assert fewest <= seen <= most


def test_the_imprint_leaves_out_what_never_trained_documents_gained(monkeypatch):
    """Harder documents gain more, and the held-out ones are easier."""
    monkeypatch.setattr(content, "differs", lambda *_: False)
    source = np.resize(np.array(["web", "books"], object), 600)
    planted, covered = LINEAR * np.where(source == "web", 1, 2), 0
    kinds = {"documents": np.repeat(["trained", "held out"], [600, 100])}
    rows = pd.DataFrame(kinds).assign(document=np.r_[:600, :100], stage=0, borrowed=False)
    members, never = Members(rows, rows[[]]), Texts([""] * 100, None)
    items = log(LINEAR, covariates={"source": source}, members=members, held_out=never)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        base = np.r_[rng.normal(5, 0.5, 600), rng.normal(4.5, 0.5, 100)]
        after = 0.9 * base - np.pad(planted, (0, 100)) + rng.normal(0, 0.1, 700)
        kept, tables = Imprints(items, reading(base), reading(after), 0).measure()
        covered += intervals.covers(kept.imprint, planted.mean())
    assert covered >= stats.binom.ppf(0.005, 60, 0.95)
    by_source = {level: mean["value"] for level, mean in kept.by["source"].items()}
    assert by_source == pytest.approx({"web": 0.5, "books": 1}, abs=0.06)
    curve = tables["imprint"].query("level == 'web'")
    np.testing.assert_allclose(curve["value"], curve["lr"], atol=0.1)
    ends = tables["kept"].groupby("kept")["time"].agg(["min", "max"])
    assert ends["max"]["best"] < 30 and ends["min"]["worst"] > 120
