"""Other readers and sites, steering outside recency, and edits of the code, in a built project."""

import re

import numpy as np
import pandas as pd
import pytest
from support.projects import FEW_CELLS, ROOT, stages_in


def test_another_reader_is_an_experiment_that_trains_nothing(project):
    usual = project.json("metrics/core.json")
    project.set({"probe.pool": "concatenate", "probe.kind": "mlp"})
    assert project.make() == ["analyse core", "publish core"]
    found = project.json("metrics/core.json")
    assert found["fixed_cell"] is None and found["controls"].keys() == usual["controls"].keys()
    assert set(pd.read_csv(project.folder / "results/core/grid.csv")["token_text"]) == {
        "'[pooled: concatenate]'"
    }
    assert not (project.folder / "results/core/direction.csv").exists()
    project.run("recency report")
    assert '"fixed_cell": null' in project.run("recency probe activations/d1_d2.zarr")
    project.set({"studies": ["six_cohorts"]})
    said = project.run("dvc repro", ok=False)
    assert "needs a linear probe's direction" in said and stages_in(said) == ["recipe"]


def test_another_site_is_captured_and_planned(project):
    def planned():
        return float(
            re.search(r"^ *d1_d2 .* (\d+) MB", project.run("recency plan").split("cache")[1], re.M)[
                1
            ]
        )

    project.set({"data.entities": 12000})
    usual = planned()
    project.set({"capture.site": "neurons"})
    assert planned() == pytest.approx(usual * 48 / 32, abs=1.5)
    project.set({"data.entities": 120, **FEW_CELLS})
    assert not any(stage.startswith("train") for stage in project.make())
    direction = pd.read_csv(project.folder / "results/core/direction.csv")
    assert len(direction) == 48 and set(direction["site"]) == {"neurons"}


def test_the_example_scores_steers_and_generates_in_plain_transformers(project):
    import recency

    hidden = "import runpy, sys; sys.modules['recency'] = None"
    example = f"runpy.run_path('{ROOT}/examples/steer.py', run_name='__main__')"
    said = project.run(f'python -c "{hidden}; {example}"')
    lines = re.findall(r"^(.*), (.\d): score (\S+), logits move (\S+), '(.*)'$", said, re.M)
    probe = pd.read_csv(project.folder / "results/core/direction_at_paper_cell.csv")
    data = recency.open_activations("d1_d2", project.folder)
    column = data.resid.sel(layer=probe["layer"][0], token=probe["token"][0]).values
    assert probe["token"][0] == data.attrs["last_token"] and len(lines) == 6
    means = [column[data.cohort.values == name].mean(0) for name in ("D1", "D2")]
    np.testing.assert_allclose(probe["mean_difference"], means[1] - means[0], atol=1e-4)
    for alias, strength, score, moved, _ in lines:
        row = (
            column[list(data.alias.values).index(alias)] + int(strength) * probe["mean_difference"]
        )
        assert float(score) == pytest.approx(row @ probe["weight"] + probe["bias"][0], abs=0.02)
        assert (float(moved) > 0) == (strength != "+0")


def test_an_edit_is_named_with_the_command_that_keeps_the_checkpoints(project):
    step = project.folder / "src/recency/training/step.py"
    step.write_text(step.read_text().replace("_NORM = 1.0", "_NORM = 2 / 2"))
    said = project.run("dvc repro recipe")
    assert "Your edit of src/recency/training/step.py makes models/" in said
    assert "src/recency/training/step.py" in project.run("recency status", ok=False)
    project.run(re.search("and run `(.*)`", said)[1], PYTHONPATH="src")
    assert project.ran() == ["recipe"]
