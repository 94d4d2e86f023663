"""An audit's three questions on planted losses: the log, the order, and what was kept."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recency.auditing.inputs.items import DOCUMENTS, Clock, Items, Stage
from recency.auditing.running.panel import Reading
from recency.auditing.running.reading import Losses
from recency.auditing.running.trainer_state import with_trainer_rates
from recency.auditing.verdicts import content, keeping, schedule
from recency.auditing.verdicts.imprints import Imprints, Pool
from recency.auditing.verdicts.matching import follows_log
from recency.auditing.verdicts.ordering import CONTROLLED, RANDOM, WITHIN, Readers, disagreement
from recency.evidence import intervals, permutation

STEPS = np.repeat(np.arange(1.0, 151), 4)
CONSTANT, LINEAR = np.ones(600), 1 - (STEPS - 1) / 150
WARM = np.minimum(STEPS / 50, 1)
# The weight that Adam gives each step's gradient: more at the start, and less at the end.
ADAM = np.array(
    [sum(0.1 * 0.9 ** (t - k) / (1 - 0.9**t) for t in range(k, 151)) for k in STEPS.astype(int)]
)
FADING = np.exp((STEPS - 150) / 100)


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 199)


def log(rates=None, steps=STEPS, **more):
    names, exposures = list(map(str, range(len(steps)))), list(steps[:, None])
    clock, stages = Clock("steps", "Step", ""), [Stage("1", steps.min(), steps.max(), True)]
    items = Items(names, steps.astype(str), [], clock, steps, Counter(), DOCUMENTS, stages=stages)
    items = replace(items, exposures=exposures, **more)
    return items if rates is None else items.at_rates(exposures, list(rates[:, None]), "the log")


def losses(total, relative=None):
    return Losses(total, total if relative is None else relative, np.ones(len(total), int))


def readers(items, imprint, among_tokens=None, seed=0):
    rng = np.random.default_rng(seed)
    base, noise = rng.normal(5, 0.5, len(imprint)), rng.normal(0, 0.2, len(imprint))
    after = (
        0.8 * base + noise - part
        for part in (imprint, imprint if among_tokens is None else among_tokens)
    )
    return Readers(items, {"model": losses(*after), "baseline": losses(base)}, 0, RANDOM)


def verdict(given):
    """The order that is left after the premises about the optimizer, or else their doubt."""
    found = given.correlations()
    first, second = (found[name]["adjusted"] for name in ("loss_fall", "same_tokens"))
    doubt = schedule.unknown_rates(given.items) or schedule.explanation(given, first)
    return doubt or disagreement(given, first, second) or permutation.order_verdict([first])


def follows(given):
    return follows_log(given, False) <= 0.05


@pytest.mark.parametrize(
    ("rates", "imprint", "answer"),
    [
        (LINEAR, LINEAR, "rate fell"),
        (WARM, WARM, "rate rose"),
        (CONSTANT, ADAM, "first and the last 30 steps"),
        (None, LINEAR, "rates are unknown"),
        (None, FADING, "rates are unknown"),
        (CONSTANT, FADING, "supported"),
        (WARM, WARM * FADING, "supported"),
        (0.9 + LINEAR / 10, FADING, "supported"),
        (CONSTANT, FADING[::-1], "reversed"),
        (WARM, FADING[::-1], "reversed"),
    ],
)
def test_a_sign_that_the_optimizer_predicts_is_no_evidence_of_time(rates, imprint, answer):
    given = readers(log(rates), imprint)
    assert answer in verdict(given) and follows(given)
    assert given.correlations()["loss_fall"]["adjusted"]["p_value"] <= 0.01


def test_the_readers_must_agree():
    given = readers(log(CONSTANT), FADING, among_tokens=FADING[::-1])
    assert "its own other uses" in verdict(given)
    given = readers(log(CONSTANT), FADING, among_tokens=0 * FADING)
    assert verdict(given) == "supported" != verdict(replace(given, ground=CONTROLLED))


def test_within_stages_a_difference_between_them_counts_for_nothing():
    stages = [Stage("a", 1, 75, True), Stage("b", 76, 150, True)]
    given = readers(log(CONSTANT, stages=stages), 1.0 * (STEPS > 75))
    assert verdict(given) == "supported" and follows(given)
    within = replace(given, ground=WITHIN)
    assert verdict(within) == "no evidence" and follows_log(given, True) > 0.05
    assert verdict(replace(readers(given.items, FADING), ground=WITHIN)) == "supported"


@pytest.mark.parametrize(
    ("rows", "imprint", "answer"),
    [
        ((600, 300), 1.0 * (STEPS > 75), "batches shrank"),
        ((300, 600), 1.0 * (STEPS <= 75), "batches grew"),
        ((600, 300), FADING, "supported"),
        ((300, 600), 1.0 * (STEPS > 75), "supported"),
        ((310, 300), 1.0 * (STEPS > 75), "supported"),
    ],
)
def test_a_smaller_batch_in_one_stage_is_no_evidence_of_time(rows, imprint, answer):
    stages = [Stage("a", 1, 75, True, rows[0]), Stage("b", 76, 150, True, rows[1])]
    assert answer in verdict(readers(log(CONSTANT, stages=stages), imprint))


def test_rates_come_from_the_trainers_state_only_if_it_logged_them_often():
    history = [{"step": step, "learning_rate": 1 - (step - 1) / 150} for step in range(10, 151, 10)]
    state = {"global_step": 150, "max_steps": 150, "log_history": [*history, {"step": 150}]}
    rates = with_trainer_rates(log(), state).rates
    np.testing.assert_allclose(rates.last[STEPS >= 10], LINEAR[STEPS >= 10])
    assert rates.source == "trainer_state.json"
    assert with_trainer_rates(log(CONSTANT), state).rates.source == "the log"
    assert with_trainer_rates(log(steps=1.0 + (STEPS > 75)), state).rates is None
    assert with_trainer_rates(log(), state | {"log_history": history[4::5]}).rates is None


def test_a_model_follows_its_log_whatever_the_shape():
    given = readers(log(CONSTANT), np.sin(np.pi * STEPS / 151) / 3)
    assert follows(given) and verdict(given) == "no evidence"
    jagged = np.repeat(np.random.default_rng(0).random(150), 4)
    assert follows(readers(log(jagged), jagged / 3))


def test_changing_content_must_not_pass_for_the_log():
    given = readers(log(), LINEAR, among_tokens=0 * LINEAR)
    assert follows(given) and not follows(replace(given, ground=CONTROLLED))


@pytest.mark.parametrize("with_their_rates", [True, False])
def test_about_5_percent_of_shuffled_logs_are_followed(with_their_rates):
    matches = 0
    for seed in range(100):
        dealt = np.random.default_rng(seed).permutation(600)
        items = log(LINEAR[dealt] if with_their_rates else LINEAR, STEPS[dealt])
        matches += follows(readers(items, LINEAR, seed=seed))
    assert matches <= stats.binom.ppf(0.995, 100, 0.05)


@pytest.mark.parametrize(("drift", "fewest", "most"), [(0, 0, 3), (0.6, 36, 40)])
def test_content_that_drifts_is_seen_and_steady_content_is_not(drift, fewest, most, monkeypatch):
    monkeypatch.setattr(permutation, "DRAWS", 999)
    times, seen = np.arange(200.0), 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        stock = rng.random(200) < 0.3 + drift * (times / 200 - 0.5)
        texts = [" ".join(map(str, rng.integers(300, size=12))) for _ in times]
        texts = np.where(stock, np.char.add("In computing, ", texts), texts).tolist()
        seen += content.shift(texts, True, times, [], 0 * times, seed).differs
    assert fewest <= seen <= most


POOL = [Pool("1", np.arange(600), np.arange(100), np.zeros(700, int), pd.DataFrame())]


def readings(imprints, seed=0):
    """The baseline and a model for each imprint. Harder documents gain more, and all do in time."""
    rng = np.random.default_rng(seed)
    trained, never = rng.normal(5, 0.5, 600), rng.normal(4.5, 0.5, 100)

    def after(base, gain, imprint):
        return losses(base - gain * base - imprint + rng.normal(0, 0.1, len(base)))

    gains = np.linspace(0.1, 0.3, len(imprints))
    models = [
        Reading(after(trained, g, x), after(never, g, 0))
        for g, x in zip(gains, imprints, strict=True)
    ]
    return Reading(losses(trained), losses(never)), models


def test_the_imprint_leaves_out_what_never_trained_documents_gained():
    source = np.resize(np.array(["web", "books"], object), 600)
    planted, covered = LINEAR * np.where(source == "web", 1, 2), 0
    for seed in range(60):
        imprints = Imprints(*readings([planted], seed), POOL)
        covered += intervals.covers(imprints.mean(STEPS > 0), planted.mean())
    assert covered >= stats.binom.ppf(0.005, 60, 0.95)
    levels = list(keeping.levels(items := log(LINEAR, covariates={"source": source})))
    tables = keeping.measure(items, imprints, levels)
    by_source = {level.level: imprints.mean(level.rows)["value"] for level in levels[1:]}
    assert by_source == pytest.approx({"web": 0.5, "books": 1}, abs=0.06)
    curve = tables["imprint"].query("level == 'web'")
    np.testing.assert_allclose(curve["value"], curve["lr"], atol=0.1)
    ends = tables["kept"].groupby("kept")["time"].agg(["min", "max"])
    assert ends["max"]["best"] < 30 and ends["min"]["worst"] > 120


def test_the_profile_gives_the_share_kept_and_a_half_life_only_where_there_is_decay():
    source = np.resize(np.array(["fades", "stays"], object), 600)
    life, steps = np.where(source == "fades", 60, np.inf), [30, 60, 90, 120, 150]
    baseline, models = readings(
        [(at >= STEPS) * 2 ** (np.minimum(STEPS - at, 0) / life) for at in steps]
    )
    items = log(covariates={"source": source})
    metrics, tables = keeping.follow(
        items, baseline, dict(zip(steps, models, strict=True)), POOL, list(keeping.levels(items))
    )
    fades, stays = metrics["source"]["fades"], metrics["source"]["stays"]
    assert fades["share"]["age"] == 120 and fades["share"]["value"] == pytest.approx(0.25, abs=0.08)
    assert fades["half_life"]["value"] == pytest.approx(60, rel=0.2)
    assert stays["share"]["value"] == pytest.approx(1, abs=0.08) and stays["half_life"] is None
    cells = tables["profile"].query("level == 'stays'")
    np.testing.assert_allclose(cells["value"], cells["measured"] >= cells["trained"], atol=0.1)
