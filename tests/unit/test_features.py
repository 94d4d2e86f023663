"""`probe` and `regress` take any features, and any reader."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support.planted import as_cache, cohorts, noise, planted
from support.worlds import WORLDS

import recency
from recency.activations.cache import Cache
from recency.evidence.results import plain
from recency.pipeline.recipe.catalogue import load_study
from recency.probes.grid import Prober
from recency.studies import history

DATA = planted([0, 2], 400).data
LABELS, COLUMN = DATA.cohort.values, DATA.resid.values[:, -1, -1]


def scores(data, labels=LABELS, **options):
    return recency.probe(data, labels, **options).scores["score"].to_numpy()


@pytest.mark.parametrize(
    "features",
    [
        COLUMN.astype(float),
        COLUMN.tolist(),
        COLUMN[:, None, None],
        torch.tensor(COLUMN, requires_grad=True),
        pd.DataFrame(COLUMN),
        xr.DataArray(COLUMN),
        xr.DataArray(COLUMN.T, dims=["neuron", "entity"]),
        DATA.sel(layer=1, token=2),
        DATA.sel(layer=[1], token=2, drop=True),
        DATA.resid.sel(layer=1, token=[2]).T,
        DATA.isel(token=[2, 2]).mean("token").sel(layer=1),
    ],
    ids=range(11),
)
def test_every_form_of_one_column_gives_the_same_scores(features):
    assert scores(features) == pytest.approx(scores(DATA.sel(layer=[1], token=[2])), abs=1e-3)
    target = COLUMN[:, 0] + COLUMN[:, 1]
    assert recency.regress(features, target).estimate["value"] > 0.99


def test_a_whole_array_is_searched_as_a_cache_is():
    for features in (DATA.resid.values, torch.tensor(DATA.resid.values).bfloat16(), DATA.resid):
        found = recency.probe(features, torch.tensor(LABELS == "D2"))
        assert found.cell == (1, 2) and abs(found.accuracy - recency.probe(DATA).accuracy) < 0.01
        assert found.controls(other=noise(400, 1))["other"]["passed"]
        assert len(found.grid) == 6 and found.tables() and recency.plot_grid(found)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda data: data.mean("token", keepdims=True),
        lambda data: data.max("layer"),
        lambda data: data.resid.mean(["layer", "token"]),
        lambda data: data.resid.stack(both=["token", "hidden"]),
        lambda data: data.resid.isel(hidden=0),
    ],
)
def test_a_reduction_keeps_its_labels_and_is_not_the_papers_cell(reduce):
    found = recency.probe(reduce(planted([0, 6], 400).data))
    assert found.accuracy > 0.8 and found.scores["alias"][3] == "alias 3"
    assert found.fitted.fixed_cell(found.cache) is None


def test_pooling_reads_the_tokens_from_the_alias_on():
    data = DATA.copy(deep=True)
    data.resid[:, :, 0, 0] = 9 * (LABELS == "D2")[:, None]  # before the alias
    kept = data.resid.values[:, :, 1:]
    by_hand = {"mean": kept.mean(2, keepdims=True), "concatenate": kept.reshape(400, 2, 1, -1)}
    for pool, features in by_hand.items():
        found, wanted = recency.probe(data, pool=pool), recency.probe(features, LABELS)
        assert found.fitted.scores == pytest.approx(wanted.fitted.scores, abs=1e-4)
        assert found.score(data) == pytest.approx(found.scores["score"], abs=0.01)
        assert found.direction.shape == features.shape[-1:] and found.accuracy < 0.9
        assert found.on(data).cells == [(0, 0), (1, 0)]
        pair = (
            recency.regress(data, COLUMN[:, 0], pool=pool),
            recency.regress(features, COLUMN[:, 0]),
        )
        assert pair[0].predicted == pytest.approx(pair[1].predicted, abs=1e-4)


@pytest.mark.parametrize(
    "kind",
    [SVC(), KNeighborsClassifier(), make_pipeline(StandardScaler(), SVC())],
    ids=["margins", "probabilities", "pipeline"],
)
def test_a_classifier_answers_as_in_scikit_learns_own_cross_validation(kind):
    found = recency.probe(COLUMN, LABELS, kind=kind)
    theirs = make_pipeline(StandardScaler(), clone(kind))
    wanted = cross_val_predict(theirs, COLUMN, LABELS, cv=PredefinedSplit(found.scores["fold"]))
    assert ((found.scores["score"] > 0) == (wanted == "D2")).all()
    assert not hasattr(kind, "classes_")  # The user's own is left unfitted.


def test_a_classifier_with_no_seed_repeats():
    kind = RandomForestClassifier(5)
    assert (scores(COLUMN, kind=kind) == scores(COLUMN, kind=kind)).all()


def test_an_mlp_reads_what_no_line_can_and_gets_every_control():
    resid = noise(1000, 0, layers=1)
    coin = np.random.default_rng(1).choice([-2, 2], 1000)
    resid[:, 0, 2, :2] += np.column_stack([coin, coin * np.resize([-1, 1], 1000)])
    data = as_cache(resid, cohorts(1000, 2)).data
    found = recency.probe(data, kind="mlp")
    assert recency.probe(data).interval[0] < 0.55 and found.interval[0] > 0.85
    assert found.cell == (0, 2) and found.controls()["shuffled"]["passed"]
    assert found.transfer(data)["auc"]["value"] > 0.9
    with pytest.raises(recency.RecencyError, match="has a direction"):
        print(found.direction)


def test_an_mlp_weighs_unequal_cohorts_alike():
    rows = (LABELS == "D1") | (np.arange(400) % 8 == 1)
    assert recency.probe(COLUMN[rows], LABELS[rows], kind="mlp").accuracy > 0.7


def test_rows_with_names_are_matched_by_name():
    frame, order = (
        pd.DataFrame(COLUMN, DATA.alias.values),
        np.random.default_rng(0).permutation(400),
    )
    found = recency.probe(frame, pd.Series(LABELS, DATA.alias.values).iloc[order])
    assert found.accuracy > 0.8
    assert found.on(frame.iloc[order]).scores == pytest.approx(found.fitted.scores, abs=1e-3)
    assert found.score(frame.iloc[order]) == pytest.approx(found.scores["score"][order], abs=0.01)


def test_rows_without_names_are_never_given_another_arrays_labels():
    found = recency.probe(COLUMN, LABELS)
    assert found.score(COLUMN) == pytest.approx(found.scores["score"], abs=0.01)
    assert found.score(COLUMN[:9]) == pytest.approx(
        COLUMN[:9] @ found.direction + found.bias, abs=0.01
    )
    with pytest.raises(recency.RecencyError, match="Pass one label"):
        found.transfer(COLUMN[::-1])


def test_a_probe_is_not_applied_to_another_site():
    with pytest.raises(recency.RecencyError, match="same width and site"):
        recency.probe(DATA).score(DATA.assign_attrs(site="mlp"))


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (COLUMN[:, None], {}, "the shape"),
        (COLUMN[:-1], {}, "one value for each of the 399"),
        (COLUMN.astype(str), {}, "should be numbers"),
        (COLUMN * np.nan, {}, "not finite"),
        (DATA.mean("entity"), {}, "needs entity"),
        (DATA.expand_dims(epoch=2), {}, "Select one value"),
        (DATA.isel(layer=[0, 0]), {}, "stands twice"),
        (DATA.sel(token=0), {}, "same for all entities"),
        (COLUMN, {"pool": "max"}, "The setting pool"),
        (COLUMN, {"kind": LinearRegression()}, "a classifier such as"),
        (COLUMN, {"kind": SVC}, "a classifier such as"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named(features, options, message):
    with pytest.raises(recency.RecencyError, match=message):
        recency.probe(features, LABELS, **options)


@pytest.mark.parametrize("name", ["core", "washout", "dose", "origin", "history"])
def test_a_study_that_needs_no_direction_runs_and_draws_with_any_probe(name):
    study = history.declare("mine", "twin") if name == "history" else load_study(name)
    pooled = {
        key: Cache(need.data, pool="mean") if isinstance(need, Cache) else need
        for key, need in WORLDS[name][0]().items()
    }
    result = study.analyse(Prober().changed(kind=GaussianNB(), pool="mean"), **pooled)
    assert not study.needs_direction and study.figures(result)
    assert study.leading()[0].verdict(plain(result.metrics)) == "found"
