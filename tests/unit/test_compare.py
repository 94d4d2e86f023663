"""Runs over seeds: `recency compare` and the report of `recency seeds`."""

import numpy as np
import pytest
from scipy import stats

from recency import Claim, RecencyError
from recency.evidence.seeds import Replication
from recency.pipeline.tasks import compare
from recency.pipeline.tasks.comparison_figure import comparison
from recency.pipeline.tasks.runs import Run


def run(seed, accuracy, epochs=2, code="c1"):
    setting = {
        "model": "m",
        "train": {"epochs": 2},
        "checkpoints": {"d1": {"epochs": epochs}},
        "code": code,
    }
    estimate = {"accuracy": accuracy, "ci_low": accuracy - 0.05, "ci_high": accuracy + 0.05}
    return Run(f"run{seed}", seed, setting, {"probe": estimate, "other": 1 - accuracy})


def test_rows_that_differ_only_in_a_checkpoint_or_in_code_are_apart():
    groups = compare.group_runs([run(0, 0.6), run(0, 0.7, epochs=9), run(0, 0.5, code="c2")])
    assert [group.label for group in groups] == [
        "checkpoints.d1.epochs=2, code=c1",
        "checkpoints.d1.epochs=2, code=c2",
        "checkpoints.d1.epochs=9, code=c1",
    ]
    with pytest.raises(RecencyError, match="one recipe and different results"):
        compare.group_runs([run(0, 0.6), run(0, 0.7)])


def test_differences_are_paired_by_seed_for_every_metric():
    first, second = [0.60, 0.75, 0.66, 0.9], [0.62, 0.78, 0.67]
    runs = [run(s, a) for s, a in enumerate(first)] + [run(s, a, 9) for s, a in enumerate(second)]
    groups, metrics = compare.group_runs(runs), ["probe.accuracy", "other"]
    table = compare.differences(groups, metrics).set_index("metric")
    expected = stats.ttest_rel(second, first[:3]).confidence_interval()
    assert table.loc["probe.accuracy", ["seeds", "ci_low", "ci_high"]].tolist() == pytest.approx(
        [3, *expected]
    )
    assert table.loc["other", "difference"] == pytest.approx(-0.02)
    assert compare.summarise(groups, metrics)["seeds"].tolist() == [4, 3, 4, 3]

    axes = next(iter(comparison(groups, metrics).values())).axes[0]
    drawn = np.concatenate([line.get_xydata().ravel() for line in axes.lines])
    assert set(first + second) <= set(drawn)
    with pytest.raises(RecencyError, match="not a number"):
        compare.summarise(groups, ["probe"])


def test_a_claim_over_seeds_has_their_interval_and_their_count():
    values = [0.52, 0.60, 0.70]
    found = Replication(Claim("", "probe"), [run(s, a).metrics for s, a in enumerate(values)])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert found.estimate == f"0.607 [{low:.3f}, {high:.3f}]"
    assert found.verdict == "found in 2 of 3; inconclusive over seeds"


def swept(**settings):
    runs = [
        Run(
            f"r{seed}",
            seed,
            {"model": model, "train": {"epochs": 2, "lr": lr}},
            run(seed, 0.6 + seed / 10 + lr).metrics,
        )
        for model in settings.get("models", ["a", "b"])
        for lr in (0.001, 0.003)
        for seed in (1, 0)
    ]
    return compare.group_runs(runs)


def test_every_seed_has_a_row():
    table = compare.by_seed(swept(), ["probe.accuracy", "other"])
    assert len(table) == 8 and table.iloc[3].tolist() == [
        "a",
        "0.003",
        1,
        "r1",
        pytest.approx(0.703),
        pytest.approx(0.297),
    ]


def test_the_latex_table_keeps_a_users_text_as_text():
    lines = compare.latex(
        swept(models=["[my_model]", r"\input{x} 5%"]), ["probe.accuracy"]
    ).splitlines()
    assert lines[3] == r"model & train.lr & seeds & probe.accuracy \\"
    assert lines[5] == r"{[}my\_model] & 0.001 & 2 & $0.651~[0.016, 1.000]$ \\"
    assert lines[7].startswith(r"\textbackslash{}input\{x\} 5\% & ")
    assert "$0.600$" in compare.latex(compare.group_runs([run(0, 0.6)]), ["probe.accuracy"])


def test_the_x_axis_is_an_option_and_a_rate_has_a_log_scale():
    def drawn(across=None):
        axes = comparison(swept(), ["probe.accuracy"], across)["comparison"].axes[0]
        ticks = [label.get_text() for label in axes.get_xticklabels()]
        return axes.get_xlabel(), axes.get_xscale(), ticks, axes.get_legend_handles_labels()[1]

    assert drawn() == ("train.lr", "log", ["0.001", "0.003"], ["model=a", "model=b"])
    assert drawn("model") == ("model", "linear", ["a", "b"], ["train.lr=0.001", "train.lr=0.003"])
    with pytest.raises(RecencyError, match="Choose model, train.lr"):
        drawn("train.epochs")


def test_a_setting_at_its_default_is_shown_with_that_value():
    runs = [
        Run("r", 0, {"model": "m", "train": more}, run(0, 0.6).metrics)
        for more in ({}, {"warmup": 10.0})
    ]
    assert [group.label for group in compare.group_runs(runs)] == [
        "train.warmup=0",
        "train.warmup=10.0",
    ]
