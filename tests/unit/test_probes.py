import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import StandardScaler
from support import planted

from recency.activations.cache import Cell
from recency.evidence import intervals
from recency.evidence.folds import FOLDS, make_folds, make_task
from recency.plumbing.errors import RecencyError
from recency.probes.grid import Prober
from recency.probes.linear import fit
from recency.probes.regression import regress
from recency.probes.ridge import fit_ridge, moments
from recency.settings.schema import Probe

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def awkward(count, hidden, scale, late_share, seed=0):
    """Correlated features with a large offset and a few huge dimensions, like real activations."""
    rng = np.random.default_rng(seed)
    late = rng.random(count) < late_share
    x = rng.standard_normal((count, hidden)) + 0.25 * late[:, None] * rng.standard_normal(hidden)
    x = (x / np.arange(1, hidden + 1) ** 0.7) @ np.linalg.qr(rng.standard_normal((hidden, hidden)))[
        0
    ]
    x[:, :2] *= 30
    return (scale * (x + 5)).astype(np.float32), late


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("features", ["raw", "standardised"])
@pytest.mark.parametrize(
    ("count", "hidden", "scale", "late_share", "C"),
    [
        (1500, 64, 1, 0.5, 0.1),
        (1500, 64, 100, 0.15, 0.1),
        (100, 200, 30, 0.5, 1),
        (800, 32, 0.01, 0.5, 0.1),
    ],
)
def test_batched_solver_reaches_scikit_learns_optimum(
    count, hidden, scale, late_share, C, features, device
):
    x, late = awkward(count, hidden, scale, late_share)
    task = make_task(np.where(late, "b", "a"), "a", "b", 0)
    fits = fit(x[None], late, task.masks(), Probe(C=C, features=features), device)
    expected = []
    for weights, train in zip(fits.weights[0], task.masks(), strict=True):
        scaler = StandardScaler(with_std=features == "standardised").fit(x[train].astype(float))
        model = LogisticRegression(
            C=C, class_weight="balanced", solver="newton-cholesky", tol=1e-10
        )
        model.fit(scaler.transform(x[train].astype(float)), late[train])
        assert (
            cosine(weights, model.coef_[0] / (1 if scaler.scale_ is None else scaler.scale_))
            >= 0.999
        )
        expected.append(model.decision_function(scaler.transform(x.astype(float))))
    ours, theirs = task.held_out(fits.scores(x[None])[0]), task.held_out(np.array(expected))
    assert abs(task.accuracy(ours) - task.accuracy(theirs)) <= 0.005


@pytest.mark.parametrize("features", ["raw", "standardised"])
def test_scikit_learn_is_selectable_and_agrees(features):
    cache = planted.planted([0, 1.5], 400)
    probers = [Prober(Probe(solver=name, features=features)) for name in ("batched", "sklearn")]
    ours, theirs = (p.grid(cache, p.task(cache.cohorts, "D1", "D2")) for p in probers)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=2e-3)


def test_difference_of_means_scores_distance_from_the_midpoint():
    x, late = awkward(200, 8, 1, 0.3)
    fits = fit(x[None], late, np.ones((1, 200), bool), Probe(kind="difference_of_means"))
    direction = x[late].mean(0) - x[~late].mean(0)
    expected = (
        (x - (x[late].mean(0) + x[~late].mean(0)) / 2) @ direction / np.linalg.norm(direction)
    )
    np.testing.assert_allclose(fits.scores(x[None])[0, 0], expected, atol=1e-3)


def test_a_constant_column_scores_chance():
    task = make_task(planted.cohorts(100, 2), "D1", "D2", 0)
    scores = Prober(Probe(features="standardised")).cross_validate(
        np.full((100, 4), 3, np.float32), task
    )
    assert task.accuracy(scores) == 0.5


def test_cohorts_with_the_same_rows_are_solved_at_once(monkeypatch):
    monkeypatch.setattr("recency.probes.solver._MAX_ITERATIONS", 20)
    x = np.tile(awkward(40, 64, 30, 0.5)[0], (30, 1))
    blocks = np.arange(1200) // 40
    task = make_task(blocks % 2, 0, 1, 0, blocks)
    assert abs(Prober(Probe(features="standardised")).cross_validate(x, task)).max() < 1e-3


def test_planted_signal_is_found_at_its_cell_with_its_accuracy():
    cache, prober = planted.planted([0, 2], 3000), Prober()
    grid = prober.grid(cache, prober.task(cache.cohorts, "D1", "D2"))
    assert grid.usual_cell == Cell(1, 2)
    assert intervals.covers(grid.headline(), 0.8413)  # the best possible, for means 2 apart
    assert all(cell.token > 0 for cell in grid.cells)


def test_with_no_signal_the_nested_estimate_is_chance_and_the_best_cell_is_not():
    nested, best, covered = [], [], []
    for seed in range(40):
        cache = planted.as_cache(planted.noise(200, seed, 4, 6, 4), planted.cohorts(200, 2))
        grid = Prober(seed=seed).grid(cache, make_task(cache.cohorts, "D1", "D2", seed))
        nested.append(grid.headline()["accuracy"])
        covered.append(intervals.covers(grid.headline(), 0.5))
        best.append(grid.table(cache)["accuracy"].max())
    assert abs(np.mean(nested) - 0.5) < 0.02 < 0.06 < np.mean(best) - 0.5
    assert np.mean(covered) >= 0.9


def test_intervals_need_their_inflation_to_cover_chance():
    task = make_task(planted.cohorts(400, 2), "D1", "D2", 0)
    columns = np.random.default_rng(0).standard_normal((1500, 400, 16), np.float32)
    fits = fit(columns, task.late, task.masks(), Probe(kind="difference_of_means"))
    scores = [task.held_out(part) for part in fits.scores(columns)]
    ours = np.mean([intervals.covers(intervals.accuracy(task, s), 0.5) for s in scores])
    binomial = np.mean(
        [intervals.covers(intervals.accuracy(task, s, inflation=1), 0.5) for s in scores]
    )
    assert binomial < 0.92 and 0.94 <= ours <= 0.98


def test_a_test_folds_labels_reach_neither_its_cell_nor_its_probe():
    from dataclasses import replace

    cache = planted.planted([0, 0.3], 300)
    task = make_task(cache.cohorts, "D1", "D2", 0)
    flipped = replace(task, late=task.late ^ (task.folds == 2))
    first, second = (Prober().grid(cache, t) for t in (task, flipped))
    np.testing.assert_allclose(first.inner[:, 2], second.inner[:, 2], atol=0.005)
    np.testing.assert_allclose(
        first.scores[:, task.folds == 2], second.scores[:, task.folds == 2], atol=2e-3
    )


@given(st.integers(10, 200), st.integers(2, 6), st.integers(0, 99), st.integers(1, 3))
def test_folds_split_each_cohort_evenly_and_keep_groups_whole(count, partition, seed, repeats):
    groups = np.repeat(np.arange(count), repeats)
    cohorts = planted.cohorts(count, partition)[groups]
    folds = make_folds(cohorts, seed, groups)
    assert (folds.reshape(count, repeats) == folds[::repeats, None]).all()
    for name in set(cohorts):
        assert np.ptp(np.bincount(folds[cohorts == name], minlength=FOLDS)) <= repeats


def test_a_tiny_cohort_is_refused():
    with pytest.raises(RecencyError, match="Cohort D1 needs"):
        make_task(planted.cohorts(8, 2), "D1", "D2", 0)


def test_always_guessing_the_larger_cohort_is_chance():
    task = make_task(np.array(["a"] * 90 + ["b"] * 10), "a", "b", 0)
    assert intervals.accuracy(task, -np.ones(100))["accuracy"] == 0.5


@given(st.integers(0, 999))
def test_auc_matches_scikit_learn_with_ties(seed):
    scores, positive = np.random.default_rng(seed).integers(0, 6, 40), np.arange(40) % 3 == 0
    assert intervals.auc(positive, scores)["value"] == pytest.approx(
        roc_auc_score(positive, scores)
    )


def test_ridge_matches_scikit_learn():
    x, _ = awkward(300, 20, 1, 0.5)
    y = x[:, 3] + np.random.default_rng(1).standard_normal(300)
    features, both = torch.from_numpy(x).double(), torch.from_numpy(np.column_stack([y[::-1], y]))
    fit = fit_ridge(moments(features[:100], both[:100]) + moments(features[100:], both[100:]), 20)
    for place, ours in enumerate(fit.predict(features, fit.penalties)[..., 1].T):
        expected = Ridge(fit.penalties[place].item()).fit(x.astype(float), y).predict(x)
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def one_cell(x):
    return planted.as_cache(
        np.stack([0 * x, x], 1)[:, None].astype(np.float32), planted.cohorts(len(x), 2)
    )


def grouped_reference(found, x, y):
    """scikit-learn on the same outer folds, with the penalty chosen on the four others."""
    predicted, grid = np.zeros(len(y)), {"alpha": np.logspace(-2, 5, 15)}
    for test in (found.folds == fold for fold in range(5)):
        search = GridSearchCV(Ridge(), grid, cv=PredefinedSplit(found.folds[~test]))
        predicted[test] = search.fit(x[~test], y[~test]).predict(x[test])
    return spearmanr(predicted, y).statistic


def test_the_spellings_of_one_name_do_not_choose_each_others_penalty():
    rng, people = np.random.default_rng(0), np.arange(150).repeat(3)
    x = rng.standard_normal((150, 128))
    y = (2 * x[:, 0] + rng.standard_normal(150))[people]
    x = x[people] + 0.02 * rng.standard_normal((450, 128))
    found = regress(one_cell(x), y, groups=people)
    assert found.estimate["value"] == pytest.approx(grouped_reference(found, x, y), abs=0.02)


@pytest.mark.parametrize("rotated", [False, True])
def test_one_wide_dimension_does_not_move_the_penalties(rotated):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 60)) * np.geomspace(1, 0.05, 60)
    y = x[:, 40] / x[:, 40].std() + 0.6 * rng.standard_normal(600)
    x[:, 0] *= 1400
    x = x @ np.linalg.qr(rng.standard_normal((60, 60)))[0] if rotated else x
    found = regress(one_cell(x), y)
    assert found.estimate["value"] == pytest.approx(grouped_reference(found, x, y), abs=0.01)
