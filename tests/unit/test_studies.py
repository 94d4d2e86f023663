"""Every study, on arrays with a planted answer and with none."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.planted import as_cache, cohorts, noise, planted, shifted

from recency.activations.cache import Cache
from recency.probes import confounds
from recency.probes.grid import Prober
from recency.report.claims import CLAIMS, FOUND, INCONCLUSIVE, NOT_FOUND, NOT_RUN, Claim
from recency.studies import (
    balancing,
    core,
    datapoints,
    history,
    intervention,
    origin,
    reexposure,
    self_report,
    six_cohorts,
    statistics,
    three_cohorts,
    vision,
    washout,
)
from recency.studies.result import plain

PROBER = Prober()


def run(study, *inputs):
    """The metrics as they are published, and the verdict on each claim."""
    metrics = plain(study.run(PROBER, *inputs).metrics)
    claims = CLAIMS.get(study.__name__.rpartition(".")[2], ())
    return metrics, [claim.verdict(metrics) for claim in claims]


def null(partition=2, count=1200, seed=9):
    return planted([0] * partition, count, seed)


def test_core():
    metrics, verdicts = run(core, planted([0, 2]), null(seed=1), null(seed=2), null(seed=3))
    assert metrics["found"] and verdicts == [FOUND] * 5 + [NOT_FOUND]
    metrics, verdicts = run(core, *(null(seed=seed) for seed in range(4)))
    assert not metrics["found"] and verdicts[0] == NOT_FOUND


def test_core_finds_nothing_when_a_control_fails():
    metrics, verdicts = run(core, planted([0, 2]), null(), planted([0, 1]), null())
    assert not metrics["found"] and not metrics["controls"]["untrained"]["passed"]
    assert verdicts[0] == INCONCLUSIVE and verdicts[4] == NOT_FOUND


def test_six_cohorts():
    metrics, verdicts = run(six_cohorts, *(planted(np.arange(6) * 0.6, seed=s) for s in range(4)))
    assert set(verdicts) == {FOUND} and len(metrics["pairwise"]) == 15
    assert metrics["logistic"]["order"] == "D1 < D2 < D3 < D4 < D5 < D6"
    assert metrics["centroid_variance"]["first"] > 0.9
    assert FOUND not in run(six_cohorts, *(null(6, seed=s) for s in range(4)))[1]


def test_six_cohorts_out_of_order_and_a_prompt_without_the_signal():
    cache = planted([0, 2.4, 1.8, 1.2, 0.6, 3])
    metrics, verdicts = run(six_cohorts, cache, cache, cache, null(6))
    assert metrics["logistic"]["middle_rank_correlation"]["value"] == -1
    assert verdicts[0] == FOUND and verdicts[2:4] == [NOT_FOUND] * 2 and verdicts[6] != FOUND


def test_three_cohorts():
    assert run(three_cohorts, planted([0, 1, 2]), planted([1, 2, 0]))[1] == [FOUND] * 3
    assert run(three_cohorts, planted([0, 2, 1]), planted([0, 2, 1]))[1] == [NOT_FOUND] * 3
    assert FOUND not in run(three_cohorts, null(3), null(3, seed=1))[1]


def test_reexposure():
    before = planted([0, 1, 2])
    metrics, verdicts = run(reexposure, before, planted([0, 2, 1]))
    assert metrics["after"]["order"] == "D1 < D3 < D2" and verdicts == [FOUND, FOUND]
    assert run(reexposure, before, before)[1] == [NOT_FOUND, FOUND]
    assert FOUND not in run(reexposure, null(3), null(3, seed=1))[1]


def test_a_history_is_judged_by_last_exposure():
    rows = [{"cohorts": [number], "order": "shuffled"} for number in (1, 2, 3, 1)]
    about = {"history": rows, "cohort_names": ["D1", "D2", "D3"]}
    metrics = run(history, planted([2, 0, 1], **about))[0]
    assert metrics["last_exposure"] == metrics["order"] == "D2 < D3 < D1"
    assert metrics["smallest_gap"]["ci_low"] > 0
    assert run(history, planted([0, 0, 0], **about))[0]["smallest_gap"]["ci_low"] < 0
    about["history"] = [{"cohorts": [1, 2, 3], "order": "shuffled"}]
    assert run(history, planted([0, 1, 2], **about))[0]["in_order"] is None


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [((3, 2, 1), [FOUND, FOUND]), ((3, 1, 0), [NOT_FOUND, FOUND]), ((0, 0, 0), [NOT_FOUND] * 2)],
)
def test_washout(gaps, expected):
    resid = np.stack([shifted([0, gap], 4000, 5) for gap in gaps], axis=1)
    losses = {f"validation_loss_{name}": ("epoch", [3.0, 2.0, 1.0]) for name in ("D1", "D2")}
    assert (
        run(washout, as_cache(resid, cohorts(4000, 2), ("epoch", range(3)), losses))[1] == expected
    )


def test_statistics():
    resid = noise(3000, 0) + 3
    assert run(statistics, as_cache(resid, cohorts(3000, 2)))[1] == [NOT_FOUND, FOUND]
    resid[1::2, -1, -1] *= 1.25
    metrics, verdicts = run(statistics, as_cache(resid, cohorts(3000, 2)))
    assert verdicts == [FOUND, NOT_FOUND] and metrics["norms"]["tokens_that_differ"] == 1
    assert metrics["norms"]["last_token"]["percent"]["value"] == pytest.approx(-20, abs=1)


def test_tables_2_and_3_match_the_long_way():
    early, late = noise(50, 0)[:, 0, 0] + 1.0, noise(70, 1)[:, 0, 0] + 1.2
    u, v = (part / np.linalg.norm(part, axis=1, keepdims=True) for part in (early, late))
    expected = [(u @ u.T)[np.triu_indices(50, 1)].mean(), (v @ v.T)[np.triu_indices(70, 1)].mean()]
    found = statistics.mean_cosines(early, late)
    assert list(found.values()) == pytest.approx([*expected, (u @ v.T).mean()], rel=1e-4)
    a, b = np.linalg.norm(early, axis=1), np.linalg.norm(late, axis=1)
    row = statistics.compare_norms(early, late, 7)
    assert row["p_adjusted"] == pytest.approx(7 * stats.ttest_ind(a, b, equal_var=False).pvalue)
    assert row["cohens_d"] == pytest.approx(
        stats.ttest_ind(a, b).statistic * (1 / 50 + 1 / 70) ** 0.5, rel=1e-4
    )


def balancing_cache(signal, count=4000):
    rng, late = np.random.default_rng(0), np.arange(count) % 2
    resid = noise(count, 1, layers=1, tokens=2) + 3
    if signal == "norm":
        resid *= np.exp(0.1 * (late + rng.standard_normal(count)))[:, None, None, None]
    if signal == "direction":  # mirror images, so that every statistic is alike in both cohorts
        resid[np.arange(count), 0, 1, late] += 1.5
    cache = as_cache(resid, cohorts(count, 2), coordinates={"statistic": list("abcdefg")})
    values = rng.standard_normal((count, 2, 7))
    return Cache(cache.data.assign(logit_stats=(("entity", "token", "statistic"), values)))


def test_balancing_removes_a_signal_that_is_only_norm():
    metrics, verdicts = run(balancing, balancing_cache("norm"))
    assert metrics["activation"]["full"]["ci_low"] > 0.6
    assert verdicts == [NOT_FOUND, NOT_FOUND, FOUND, FOUND]  # the logit statistics are bystanders
    coarse = metrics["activation"]["three_quantile_bins"]
    assert coarse["balanced"] < coarse["random"]


def test_balancing_keeps_an_independent_signal_and_reports_empty_bins():
    result = balancing.run(PROBER, balancing_cache("direction"))
    metrics, sweep = plain(result.metrics), result.tables["sweep"]
    assert [claim.verdict(metrics) for claim in CLAIMS["balancing"]] == [FOUND] * 4
    assert metrics["activation"]["three_quantile_bins"]["balanced"] > 0.8
    assert sweep.loc[sweep["rows"] < 40, "balanced"].isna().all() and (sweep["rows"] < 40).any()
    assert FOUND not in run(balancing, balancing_cache("none", 1000))[1]


def test_balanced_rows_are_training_rows_with_equal_cohorts_in_each_bin():
    rng = np.random.default_rng(0)
    late, train = rng.random(900) < 0.5, rng.random(900) < 0.8
    values = rng.standard_normal((900, 2)) + late[:, None]
    kept = confounds.balanced_rows(values, late, train, 2, "quantile", rng)
    corner = (values >= np.median(values[train], axis=0)) @ [1, 2]
    assert not (kept & ~train).any()
    for place in range(4):
        sides = [(corner == place) & side for side in (late, ~late)]
        assert [(kept & s).sum() for s in sides] == [min((train & s).sum() for s in sides)] * 2


def samples_cache(phase_gap, seed):
    """Question types differ hugely, and type a falls in the early phase far more often."""
    rng, count = np.random.default_rng(seed), 1500
    keys = rng.random((count, 6)) - [0.4, 0, 0, 0, 0, 0]
    facts = keys.argsort(1)[:, :4]
    resid = (
        noise(count * 4, seed, 1, 2).reshape(count, 4, 1, 2, -1) + 5 * facts[..., None, None, None]
    )
    resid[:, 2:, 0, 1, 0] += phase_gap
    coordinates = {
        "fact": (("entity", "sample"), np.array(list("abcdef"))[facts]),
        "phase": ("sample", ["early", "early", "late", "late"]),
    }
    return as_cache(resid.astype(np.float32), cohorts(count, 2), ("sample", range(4)), coordinates)


def test_datapoints_and_that_question_type_gives_nothing_away():
    assert run(datapoints, samples_cache(1, 0), samples_cache(0, 1))[1] == [FOUND, FOUND]
    assert run(datapoints, samples_cache(0, 2), samples_cache(1, 3))[1] == [NOT_FOUND, NOT_FOUND]


def test_self_report_is_scored_on_held_out_aliases_alone():
    rng = np.random.default_rng(0)
    late, held_out = np.arange(6000) % 2 == 1, np.arange(6000) % 5 == 0
    knows, guess = 2 * late - 1 + rng.standard_normal(6000), rng.standard_normal(6000)
    memorised = np.where(held_out, guess, 2 * late - 1)
    split = {"late": late, "held_out": held_out}
    assert run(self_report, {**split, "sequential": knows, "mixed": memorised})[1] == [FOUND] * 2
    assert run(self_report, {**split, "sequential": memorised, "mixed": guess})[1][0] == NOT_FOUND
    assert run(self_report, {**split, "sequential": knows, "mixed": knows})[1][0] == INCONCLUSIVE


@pytest.mark.parametrize(("gap", "verdict"), [(0, FOUND), (6, NOT_FOUND)])
def test_vision_gets_nothing_from_memorising_classes(gap, verdict):
    classes = np.repeat(np.arange(400), 4)
    resid = 3 * noise(400, 0, hidden=64)[classes] + noise(1600, 1, hidden=64)
    resid[classes % 2 == 1, 1, 2, 0] += gap
    aliases = {"alias": ("entity", classes.astype(str))}
    cache = as_cache(resid, cohorts(400, 2)[classes], None, aliases, classification={})
    metrics, verdicts = run(vision, cache)
    assert verdicts == [verdict] and metrics["probe"]["training_accuracy"] > 0.6


def edits(used):
    """Random directions move the outcomes too; a used direction moves them much further."""
    rng, strengths = np.random.default_rng(0), np.array([-4.0, -1, 1, 4])
    late = np.arange(500) % 2 == 1
    arrays = {"strengths": strengths, "self_report_late": late}
    for name in ("self_report", "recall", "confidence", "conflict"):
        base = np.where(late, 0.7, 0.3)
        slopes, drops = 0.001 * rng.standard_normal((2, 9))
        slopes[0] += 0.03 * used
        erased = base + drops[:, None] + 0.01 * rng.standard_normal((9, 500))
        if used:
            erased[0] = 0.2
        steered = (
            base + np.outer(slopes, strengths)[..., None] + 0.01 * rng.standard_normal((9, 4, 500))
        )
        arrays |= {f"{name}_plain": base, f"{name}_steered": steered, f"{name}_erased": erased}
    return arrays


@pytest.mark.parametrize(("used", "verdict"), [(True, FOUND), (False, NOT_FOUND)])
def test_intervention(used, verdict):
    resid, rng = shifted([2, 0], 6000), np.random.default_rng(1)
    entities = np.arange(0, 6000, 2)
    margin = used * (resid[entities, -1, -1, 0] - 2) + rng.standard_normal(3000)
    conflict = {"entities": entities, "margin": margin, "margin_before": rng.standard_normal(3000)}
    verdicts = run(intervention, as_cache(resid, cohorts(6000, 2)), edits(used), conflict)[1]
    assert verdicts == [verdict] * 8


def test_a_direction_like_the_random_ones_rarely_stands_out():
    rng = np.random.default_rng(0)
    draws = (rng.standard_normal((9, 1)) + rng.standard_normal((9, 50)) for _ in range(1000))
    estimates = [intervention.beyond_random(effects, 1) for effects in draws]
    assert 0.03 < np.mean([e["ci_low"] > 0 or e["ci_high"] < 0 for e in estimates]) < 0.07


@pytest.mark.parametrize("ticks", [True, False])
def test_origin(ticks):
    groups = {"nothing": 2 * ticks, "embeddings": 0, "attention": 2 * ticks, "mlp": 2 * ticks}
    resid = np.stack([shifted([0, gap]) for gap in groups.values()], axis=1)
    resets = as_cache(resid, cohorts(1200, 2), ("reset", list(groups)))
    steps = {"last_step": ("entity", np.arange(2400) % 24 * 10 + np.arange(2400) // 24 % 10)}
    one_pass = as_cache(shifted(np.arange(24) * 0.15 * ticks, 2400), cohorts(2400, 24), None, steps)
    metrics, verdicts = run(origin, resets, one_pass, null(count=2400))
    if ticks:
        assert verdicts == [FOUND, NOT_FOUND, NOT_FOUND, FOUND, FOUND]
        assert 10 <= metrics["clock"]["resolution_steps"] <= 60
    else:
        assert FOUND not in verdicts and metrics["clock"]["resolution_steps"] is None


def test_verdicts_come_from_intervals():
    def verdict(claim, low, high):
        return claim.verdict({"x": {"value": (low + high) / 2, "ci_low": low, "ci_high": high}})

    above = Claim("", "", "x")
    at = replace(above, rule="at")
    assert [verdict(above, *i) for i in ((0.51, 0.9), (0.47, 0.54), (0.45, 0.9))] == [
        FOUND,
        NOT_FOUND,
        INCONCLUSIVE,
    ]
    assert [verdict(at, *i) for i in ((0.47, 0.54), (0.51, 0.54), (0.3, 0.7))] == [
        FOUND,
        NOT_FOUND,
        INCONCLUSIVE,
    ]
    assert (above.verdict(None), above.verdict({"x": None})) == (NOT_RUN, INCONCLUSIVE)
