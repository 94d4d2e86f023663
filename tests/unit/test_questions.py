"""An audit's three questions on planted losses: the log, the order, and what was kept."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from recency.auditing.inputs.items import DOCUMENTS, Items
from recency.auditing.readers.panel import Reading
from recency.auditing.readers.reading import Losses
from recency.auditing.verdicts import keeping
from recency.auditing.verdicts.matching import judge_log
from recency.auditing.verdicts.ordering import Readers, judge_order
from recency.auditing.verdicts.schedule import with_trainer_rates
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
    items = Items(
        names, steps.astype(str), [], "", steps, Counter(), DOCUMENTS, exposures=exposures
    )
    items = replace(items, end=steps.max(), **more)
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
    return Readers(items, {"model": losses(*after), "baseline": losses(base)}, 0)


def verdict(given):
    return judge_order(given, given.correlations(), False) | judge_log(given, False)


@pytest.mark.parametrize(
    ("rates", "imprint", "order", "why"),
    [
        (LINEAR, LINEAR, "no evidence", "rate fell"),
        (WARM, WARM, "no evidence", "rate rose"),
        (CONSTANT, ADAM, "no evidence", "first and the last 30 steps"),
        (None, LINEAR, "no evidence", "rates are unknown"),
        (CONSTANT, FADING, "supported", "knows the later"),
        (None, FADING, "supported", "rates are unknown"),
        (WARM, WARM * FADING, "supported", "knows the later"),
        (0.9 + LINEAR / 10, FADING, "supported", "knows the later"),
        (CONSTANT, FADING[::-1], "reversed", "knows the earlier"),
        (WARM, FADING[::-1], "reversed", "knows the earlier"),
    ],
)
def test_a_sign_that_the_optimizer_predicts_is_no_evidence_of_time(rates, imprint, order, why):
    given = readers(log(rates), imprint)
    answer = verdict(given)
    assert (answer["order"], answer["log"]) == (order, "matches") and why in answer["order_reason"]
    assert given.correlations()["loss_fall"]["adjusted"]["p_value"] <= 0.01


def test_reversed_needs_the_readers_to_agree_and_a_few_cohorts_need_no_rates():
    answer = verdict(readers(log(CONSTANT), FADING[::-1], among_tokens=FADING))
    assert answer["order"] == "no evidence" and "do not agree" in answer["order_reason"]
    halves = 1.0 + (STEPS > 75)
    assert verdict(readers(log(steps=halves), -halves))["order"] == "reversed"


def test_with_one_model_only_a_random_order_gives_a_verdict():
    for shuffled, expected in ((False, ("no evidence",) * 2), (True, ("supported", "matches"))):
        items = log(CONSTANT, shuffled=shuffled)
        answer = verdict(Readers(items, {"model": readers(items, FADING).losses["model"]}, 0))
        assert (answer["order"], answer["log"]) == expected
        assert ("no baseline or control" in answer["order_reason"]) != shuffled


def test_rates_come_from_the_trainers_state_if_the_log_is_of_that_run():
    history = [{"step": step, "learning_rate": 1 - (step - 1) / 150} for step in (50, 100)]
    state = {"global_step": 150, "max_steps": 150, "log_history": [*history, {"step": 150}]}
    rates = with_trainer_rates(log(), state).rates
    np.testing.assert_allclose(rates.last, LINEAR)
    assert rates.source == "trainer_state.json"
    assert with_trainer_rates(log(CONSTANT), state).rates.source == "the log"
    assert with_trainer_rates(log(steps=1.0 + (STEPS > 75)), state).rates is None
    assert with_trainer_rates(log(), state | {"log_history": history[:1]}).rates is None


def test_a_log_matches_whatever_the_shape():
    hump = np.sin(np.pi * STEPS / 151) / 3
    answer = verdict(readers(log(), hump))
    assert (answer["log"], answer["order"]) == ("matches", "no evidence")
    jagged = np.repeat(np.random.default_rng(0).random(150), 4)
    assert verdict(readers(log(jagged), jagged / 3))["log"] == "matches"


def test_changing_content_must_not_pass_for_the_log():
    given = readers(log(), LINEAR, among_tokens=0 * LINEAR)
    assert [judge_log(given, differs)["log"] for differs in (False, True)] == [
        "matches",
        "no evidence",
    ]


@pytest.mark.parametrize("with_their_rates", [True, False])
def test_about_5_percent_of_shuffled_logs_match(with_their_rates):
    matches = 0
    for seed in range(100):
        dealt = np.random.default_rng(seed).permutation(600)
        items = log(LINEAR[dealt] if with_their_rates else LINEAR, STEPS[dealt])
        matches += judge_log(readers(items, LINEAR, seed=seed), False)["log"] == "matches"
    assert matches <= stats.binom.ppf(0.995, 100, 0.05)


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
        imprints = keeping.Imprints(*readings([planted], seed))
        covered += intervals.covers(imprints.mean(STEPS > 0), planted.mean())
    assert covered >= stats.binom.ppf(0.005, 60, 0.95)
    metrics, tables = keeping.measure(log(LINEAR, covariates={"source": source}), imprints)
    by_source = {level: part["value"] for level, part in metrics["by"]["source"].items()}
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
    metrics, tables = keeping.follow(items, baseline, dict(zip(steps, models, strict=True)))
    fades, stays = metrics["source"]["fades"], metrics["source"]["stays"]
    assert fades["share"]["age"] == 120 and fades["share"]["value"] == pytest.approx(0.25, abs=0.08)
    assert fades["half_life"]["value"] == pytest.approx(60, rel=0.2)
    assert stays["share"]["value"] == pytest.approx(1, abs=0.08) and stays["half_life"] is None
    cells = tables["profile"].query("level == 'stays'")
    np.testing.assert_allclose(cells["value"], cells["measured"] >= cells["trained"], atol=0.1)
