from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import planted

from recency.evidence import intervals, seeds
from recency.evidence.folds import make_task
from recency.evidence.order import unseen_order
from recency.evidence.verdicts import FOUND, INCONCLUSIVE, NOT_FOUND, NOT_RUN, Claim, control


def test_verdicts_come_from_intervals():
    def verdicts(claim, *bounds):
        estimates = ({"value": (a + b) / 2, "ci_low": a, "ci_high": b} for a, b in bounds)
        return [claim.verdict({"x": estimate}) for estimate in estimates]

    above, each = Claim("", "x"), [FOUND, NOT_FOUND, INCONCLUSIVE]
    assert verdicts(above, (0.51, 0.9), (0.47, 0.54), (0.45, 0.9)) == each
    assert verdicts(replace(above, rule="at"), (0.47, 0.54), (0.52, 0.56), (0.42, 0.58)) == each
    assert (above.verdict(None), above.verdict({"x": None})) == (NOT_RUN, INCONCLUSIVE)


@pytest.mark.parametrize(
    ("own", "lead", "flags"),
    [
        ((0.50, 0.02), (0.2, 0.03), (True, False, True)),
        ((0.50, 0.10), (0.3, 0.15), (True, False, False)),  # beaten, too noisy to be at chance
        ((0.55, 0.10), (0.1, 0.15), (False, False, False)),
        ((0.52, 0.01), (0.2, 0.02), (True, False, True)),  # off chance by nothing that matters
        ((0.60, 0.02), (0.2, 0.03), (False, True, False)),
    ],
)
def test_a_control_passes_by_being_beaten(own, lead, flags):
    found = control(intervals.around(*own), intervals.around(*own), intervals.around(*lead))
    assert (found["passed"], found["failed"], found["at_chance"]) == flags


def test_a_direction_like_the_random_ones_rarely_stands_out():
    rng = np.random.default_rng(0)
    draws = (rng.standard_normal((9, 1)) + rng.standard_normal((9, 50)) for _ in range(1000))
    estimates = [intervals.beyond_random(effects, 1) for effects in draws]
    assert 0.03 < np.mean([e["ci_low"] > 0 or e["ci_high"] < 0 for e in estimates]) < 0.07


def test_the_weakest_of_twelve_equals_is_rarely_called_weak():
    def missed(values):
        found = intervals.weakest(
            lambda k: [intervals.around(v, intervals.critical(k)) for v in values]
        )
        return found["ci_high"] < 0, values.min() + intervals.critical() < 0

    ours, uncorrected = np.mean(
        [missed(v) for v in np.random.default_rng(0).normal(size=(1000, 12))], 0
    )
    assert ours < 0.04 and uncorrected > 0.2


def test_cohorts_that_differ_in_a_random_order_rarely_follow_time():
    rng, cohorts = np.random.default_rng(0), planted.cohorts(400, 4)
    claim, found = Claim("", "x", null=0, margin=0.5), []
    for _ in range(240):
        scores = np.resize(rng.standard_normal(4), 400) + 0.1 * rng.standard_normal(400)
        order = unseen_order(scores, cohorts, ["D1", "D2", "D3", "D4"])
        found.append((claim.verdict({"x": order}) == FOUND, order["ci_low"] > 0))
    ours, by_interval_alone = np.mean(found, 0)
    assert ours < 0.07 and by_interval_alone > 0.25


def test_paired_intervals_cover_with_groups_that_share_their_luck():
    rng, groups = np.random.default_rng(0), np.arange(1200) % 60
    task, covered = make_task(planted.cohorts(1200, 2), "D1", "D2", 0, groups), []
    for _ in range(400):
        first, second = rng.standard_normal((2, 60))[:, groups] + rng.standard_normal((2, 1200))
        estimates = (
            intervals.advantage(own, first, second, inflation=1)
            for own in (task, replace(task, groups=None))
        )
        covered.append([intervals.covers(estimate, 0) for estimate in estimates])
    grouped, alone = np.mean(covered, 0)
    assert grouped > 0.92 and alone < 0.7


def test_fishers_interval_has_the_values_worked_by_hand():
    # tanh(arctanh(0.5) -+ z * sqrt(1.06 / 106)), with z = 1.960 for one test and 2.241 for two
    for tests, low, high in ((1, 0.3393, 0.6323), (2, 0.3142, 0.6489)):
        expected = {"value": 0.5, "ci_low": low, "ci_high": high}
        assert intervals.fisher(0.5, 106, tests) == pytest.approx(expected, abs=1e-4)
    assert 0.999 < intervals.fisher(1.0, 106)["ci_low"] < 1


def test_correlations_and_their_paired_difference():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        truth = rng.standard_normal(300)
        first, second = truth + rng.standard_normal((2, 300))
        terms = [intervals.correlation_terms(own, truth) for own in (first, second)]
        covered.append(intervals.covers(intervals.difference(*terms), 0))
    assert terms[0][0] == pytest.approx(stats.spearmanr(first, truth).statistic)
    assert 0.92 < np.mean(covered) < 0.99


def test_seeds_give_a_mean_a_share_and_paired_differences():
    runs = [{"x": intervals.around(value, 0.02)} for value in (0.7, 0.6, 0.51)]
    found = seeds.Replication(Claim("", "x"), runs)
    low, high = stats.ttest_1samp([0.7, 0.6, 0.51], 0).confidence_interval()
    assert (found.estimate, found.verdict) == (
        f"0.603 [{low:.3f}, {high:.3f}]",
        "found in 2 of 3; inconclusive over seeds",
    )
    count, gap = seeds.paired({0: 0.6, 1: 0.8, 2: 0.1}, {0: 0.62, 1: 0.83, 5: 0.9})
    expected = stats.ttest_rel([0.62, 0.83], [0.6, 0.8]).confidence_interval()
    assert count == 2 and (gap["ci_low"], gap["ci_high"]) == pytest.approx(tuple(expected))


def test_over_seeds_an_accuracy_stays_in_bounds_and_keeps_its_null():
    runs = [
        {"probe": {"accuracy": value, "ci_low": 0.9, "ci_high": 1.0}, "ceiling": ceiling}
        for value, ceiling in ((0.95, 0.5), (0.99, 0.6))
    ]
    found = seeds.Replication(Claim("", "probe", null="ceiling"), runs)
    assert found.estimate == "0.970 [0.716, 1.000], and should be above 0.550"


def test_seeds_that_are_each_inconclusive_can_be_found_together_but_not_past_a_control():
    def runs(values, passed=True):
        control = {"passed": passed}
        return [{"gap": intervals.around(value, 0.2), "control": control} for value in values]

    claim = Claim("", "gap", null=0, margin=0, controls=("control",))
    weak = seeds.Replication(claim, runs([0.14, 0.12, 0.15]))
    assert weak.verdict == "found in 0 of 3; found over seeds"
    assert seeds.Replication(claim, runs([0.14, 0.12, 0.15], False)).overall == "inconclusive"
    assert seeds.Replication(claim, runs([0.3, -0.1, 0.15])).overall == "inconclusive"
    assert seeds.Replication(claim, runs([-0.14, -0.12, -0.15])).overall == "not found"
