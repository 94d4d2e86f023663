"""What `emergence` and `mechanism` say of planted activations, beyond test_claims.py."""

import numpy as np
import pytest
from support import worlds

from recency.evidence import intervals
from recency.evidence.folds import make_task
from recency.evidence.results import plain
from recency.evidence.verdicts import FOUND, NOT_APPLICABLE, WITHHELD
from recency.pipeline.recipe.catalogue import load_study
from recency.probes.grid import Prober
from recency.report.summary import summarise


def run(name, **changes):
    study = load_study(name)
    result = study.analyse(Prober(), **getattr(worlds, name)(**changes))
    metrics = {**plain(result.metrics), "stamp": {"model": "planted"}}
    return metrics, [claim.verdict(metrics) for claim in study.claims], result.tables


@pytest.mark.parametrize(
    ("holds", "found"),
    [
        ((1.5, 0, 0), [False, False, False]),  # familiarity alone
        ((0, 1.5, 0), [False, True, True]),  # sureness alone
        ((1.5, 1.5, 0), [False, False, False]),  # both, and nothing of time
        ((1.5, 0, 1), [True, False, False]),
        ((0, 1.5, 1), [True, True, True]),
    ],
)
def test_each_claim_follows_the_quantities_that_are_planted(holds, found):
    assert [verdict == FOUND for verdict in run("emergence", holds=holds)[1]] == found


@pytest.mark.parametrize("seed", range(3))
def test_one_quantity_is_no_time_where_the_points_miss_its_crossing(seed):
    """The activations hold it more sharply than the readers do, so matching leaves some of it."""
    familiar = np.where(worlds.EPOCHS == 0.5, 0.25, worlds.FAMILIAR)
    metrics, verdicts, _ = run(
        "emergence", holds=(5, 0, 0), familiar=familiar, count=8000, seed=seed
    )
    assert metrics["equal"]["new_probe"]["ci_low"] > 0.5 and verdicts[0] not in (FOUND, WITHHELD)


def test_cohorts_that_are_never_known_equally_well_get_no_verdict_on_time():
    metrics, verdicts, _ = run("emergence", familiar=np.where(worlds.EPOCHS < 1, -1, 2))
    assert verdicts[0] == WITHHELD
    assert "At no tracked point" in summarise("emergence", load_study("emergence"), metrics)


def test_no_signal_has_no_timing_and_no_mechanism():
    assert run("emergence", holds=(0, 0, 0))[1][1:] == [NOT_APPLICABLE] * 2


def test_the_curves_have_every_point():
    metrics, _, tables = run("emergence")
    curves = tables["curves"].pivot(index="epoch", columns="curve", values="value")
    assert list(curves.index) == list(worlds.EPOCHS)
    assert (metrics["equal"]["epoch"], metrics["learned"]["epoch"]) == (0.5, 1)
    assert curves["alias_loss"][0] < 0.05 and curves["alias_loss"][4] > 0.95
    assert curves["final_probe"][0] < 0.4 and curves["new_probe"][0] > 0.6  # its sign turns
    assert curves["recall_D2"][0] < curves["recall_D1"][0] < curves["recall_D2"][4]


def test_the_split_finds_the_layer_and_the_part_that_write_the_gap():
    metrics, _, tables = run("mechanism")
    shares = tables["parts"].set_index(["site", "layer"])["value"]
    assert shares.sum() == pytest.approx(1, abs=1e-4) and metrics["split"]["missing"] < 1e-4
    assert shares[[("mlp", 1), ("attention", 0)]].tolist() == pytest.approx([0.8, 0.2], abs=0.05)
    assert tables["rows"].query("probe == 'linear'")["rows"].tolist() == [100, 200, 400, 800, 1600]


def test_parts_that_do_not_add_up_are_withheld():
    metrics, verdicts, tables = run("mechanism", scale=0.8)
    assert verdicts[-1] == WITHHELD and metrics["split"]["mlp"] is None and "parts" not in tables


def test_the_interval_of_a_share_covers_it():
    task, covered = make_task(np.resize(["a", "b"], 400), "a", "b", 0), 0
    for seed in range(400):
        first, second = (
            np.random.default_rng(seed).standard_normal((2, 400)) + [[0.9], [0.3]] * task.late
        )
        found = intervals.gap(task, first, first + second)
        covered += abs(found["value"] - 0.75) < (found["ci_high"] - found["value"]) / 2**0.5
    assert 0.92 < covered / 400 < 0.98  # without the allowance for cross-validation
