"""What docs/python.md offers a notebook."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression
from support import planted, toys
from support.projects import ROOT

import recency
from recency.cli.main import main
from recency.plumbing.files import remove_drafts, replacing

V1 = ROOT / "tests/stored/v1/cache.zarr"
NAMES = [f"{kind} {number}" for number in range(30) for kind in ("old", "new")]


@pytest.mark.parametrize("where", [V1, str(V1), "cache.zarr", "../v1/cache.zarr"])
def test_any_cache_opens_by_path_as_float32_with_plain_labels(where, monkeypatch):
    monkeypatch.chdir(V1.parent)
    data = recency.open_activations(where)
    assert data.resid.dtype == np.float32 and not data.resid.variable._in_memory
    column = data.resid[:, 0, -1].values
    assert column.dtype == np.float32
    assert data.resid.mean().item() == pytest.approx(
        data.resid.values.astype(float).mean(), abs=1e-6
    )
    assert list(LogisticRegression().fit(column, data.cohort.values).classes_) == ["D1", "D2"]


def test_a_probe_by_any_labels():
    data, late = planted.planted([0, 2]).data, np.arange(1200) % 2 == 1
    found = recency.probe(data, late)
    assert (found.early, found.late, found.cell) == ("False", "True", (1, 2))
    assert found.interval[0] < 0.8413 < found.interval[1]
    assert ((found.scores["score"] > 0) == late).mean() == pytest.approx(found.accuracy)
    assert found.direction[0] > 0.95 * np.linalg.norm(found.direction)
    scores = data.resid.values[:, 1, 2] @ found.direction + found.bias
    assert np.corrcoef(scores, found.scores["score"])[0, 1] > 0.99 and abs(scores.mean()) < 0.1
    assert recency.probe(data, "cohort", "D2", "D1", C=1).direction[0] < 0
    assert recency.probe(data, np.arange(1200) // 2 % 2).interval[0] < 0.5
    assert (
        len(found.grid) == 6 and recency.plot_grid(found).axes and recency.plot_scores(found).axes
    )


def test_a_probe_scores_other_entities_and_never_one_that_it_was_fitted_on():
    data = planted.planted([0, 2]).data
    found = recency.probe(data.isel(entity=slice(600)))
    scores = found.score(data)
    np.testing.assert_allclose(scores[:600], found.scores["score"], atol=0.01)
    whole = data.resid.values[600:, 1, 2] @ found.direction + found.bias
    np.testing.assert_allclose(scores[600:], whole, atol=0.01)
    others = found.transfer(data.isel(entity=slice(600, None)))
    assert others["accuracy"]["ci_low"] < 0.8413 < others["accuracy"]["ci_high"]

    wide = planted.as_cache(planted.noise(200, 0, hidden=300), planted.cohorts(200, 2)).data
    overfitted = recency.probe(wide)
    assert overfitted.transfer(wide.isel(entity=slice(None, None, -1)))["auc"]["ci_low"] < 0.5


@pytest.mark.parametrize(("gap", "auc"), [(2, 0.921), (0, 0.5), (-2, 0.079)])
def test_a_probe_keeps_its_direction_on_another_checkpoint_that_has_drifted(gap, auc):
    found, later = recency.probe(planted.planted([0, 2])), planted.planted([0, gap], seed=1).data
    later["resid"] += 40 * planted.noise(1, 2)
    moved = found.transfer(later)
    assert moved["auc"]["ci_low"] < auc < moved["auc"]["ci_high"]
    assert moved["accuracy"]["accuracy"] == pytest.approx(0.5, abs=0.05)
    with pytest.raises(recency.RecencyError, match="reads layer 1 at token 2"):
        found.score(later.sel(layer=[0]))


def test_a_probe_for_a_number():
    steps = np.random.default_rng(0).permutation(600)
    resid, labels = planted.noise(600, 0), planted.cohorts(600, 2)
    base = planted.as_cache(resid.copy(), labels, None, {"last_step": ("entity", steps)}).data
    resid[:, 0, 1, 3] += (steps - steps.mean()) / steps.std()
    found = recency.regress(base.copy(data={"resid": resid}), "last_step")
    assert found.estimate["ci_low"] < 0.707 < found.estimate["ci_high"] and len(found.scores) == 600
    assert [part["passed"] for part in found.controls(untrained=base).values()] == [True, True]
    dealt = (np.random.default_rng(seed).permutation(600) for seed in range(40))
    nulls = [recency.regress(base.assign_coords(last_step=("entity", s))).estimate for s in dealt]
    assert sum(null["ci_low"] < 0 < null["ci_high"] for null in nulls) >= 34  # 95%, less chance
    with pytest.raises(recency.RecencyError, match="never trained on"):
        recency.regress(base.assign_coords(last_step=("entity", steps - 1)))
    with pytest.raises(recency.RecencyError, match="finite numbers"):
        recency.regress(base, "cohort")


def test_centroids_of_own_labels():
    found = recency.probe(planted.planted([0, 1, 2]).data, np.arange(1200) % 3, 0, 2)
    assert len(recency.plot_centroids(found, [0, 1, 2]).axes) == 2
    with pytest.raises(recency.RecencyError, match="label 7"):
        recency.plot_centroids(found, [0, 1, 7])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: recency.probe(d, [1, 2]), "one value for each of the 1,200"),
        (lambda d: recency.probe(d, "colour"), "no coordinate 'colour'"),
        (lambda d: recency.probe(d, np.arange(1200) % 3), "3 labels"),
        (lambda d: recency.probe(d, np.resize([1, np.nan], 1200)), "missing"),
        (lambda d: recency.probe(d, "cohort", "D1", "D1"), "two different"),
        (lambda d: recency.probe(d, "cohort", "D1", "D9"), "no cohort D9"),
        (lambda d: recency.probe(d, c=1), "setting c"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(recency.RecencyError, match=message):
        call(planted.planted([0, 2]).data)


def test_capture_from_a_live_model_leaves_it_as_it_was(tokenizer, tmp_path):
    model = toys.make_model("gpt2").train()
    before = copy.deepcopy(model)
    data = recency.capture(model, tokenizer, NAMES, ["old", "new"] * 30, prompt="Who is {entity}?")
    assert all(module.training for module in model.modules())
    assert model.config._attn_implementation == before.config._attn_implementation
    with torch.no_grad():
        ids = tokenizer(f"Who is {NAMES[7]}?", return_tensors="pt").input_ids
        expected = before.eval()(ids, output_hidden_states=True).hidden_states[2][0, -2:]
    np.testing.assert_allclose(data.resid[7, 1], expected, atol=2e-3, rtol=2e-3)
    assert recency.probe(data).accuracy > 0.9
    recency.capture(model, tokenizer, NAMES, layers=[-1], out=tmp_path / "mine.zarr")
    assert recency.open_activations(tmp_path / "mine.zarr").layer.values.tolist() == [2]
    with pytest.raises(recency.RecencyError, match="exists"):
        recency.capture(model, tokenizer, NAMES, out=tmp_path / "mine.zarr")


def test_the_version():
    assert recency.__version__ in CliRunner().invoke(main, ["--version"]).output
    assert f'version = "{recency.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_drafts_of_dead_processes_are_removed_and_those_of_live_ones_stay(tmp_path):
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    (tmp_path / f".draft-{dead.pid}-a.zarr").mkdir()
    (tmp_path / ".draft-b").write_text("")
    with replacing(tmp_path / "c") as draft:
        draft.write_text("whole")
        remove_drafts(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_labels_groups_and_targets_that_are_indexed_by_name_are_matched_by_name():
    data = planted.planted([-2, 2], 200).data
    table = pd.DataFrame(
        {"label": data.cohort.values, "group": np.arange(200) // 4 * 2 + np.arange(200) % 2},
        data.alias.values,
    ).assign(size=data.resid.values[:, -1, -1, 0])
    other = table.sample(frac=1, random_state=0)
    expected = recency.probe(data, table["label"].to_numpy(), groups=table["group"].to_numpy())
    moved = data.cohort.isel(entity=np.random.default_rng(0).permutation(200))
    for labels in (other["label"], other["label"].to_dict(), moved):
        assert recency.probe(data, labels, groups=other["group"]).scores.equals(expected.scores)
    assert recency.regress(data, other["size"]).estimate["value"] > 0.9
    assert expected.transfer(data, other["label"])["auc"]["value"] > 0.9
    by_row = table["label"].set_axis(np.random.default_rng(0).permutation(200))
    assert recency.probe(data, by_row).accuracy > 0.9
    with pytest.raises(recency.RecencyError, match="indexed by name, and lack 'alias 0'"):
        recency.probe(data, table["label"][1:])
    with pytest.raises(recency.RecencyError, match="'alias 0' has two"):
        recency.probe(data, pd.concat([table["label"], pd.Series({"alias 0": "D2"})]))


def test_capture_matches_cohorts_by_name(tokenizer):
    cohorts = pd.Series({"b": "late", "a": "early"})
    data = recency.capture(toys.make_model("llama"), tokenizer, ["a", "b"], cohorts)
    assert list(data.cohort.values) == ["early", "late"]
