"""What the released commit really builds: it is adopted, and today's code computes the same."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from support.projects import ROOT, TOY, Project

from recency.recipe.changes import flatten

RELEASED = "d104ed2739b1811b9f3dc56ecf6d8b6d050110d1"
CACHES = ("d1_d2", "mixed", "base", "d1_d2__embeddings_reset")
pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(scope="module")
def released(tmp_path_factory, environment, toy_model):
    if subprocess.run(
        ["git", "cat-file", "-e", RELEASED], cwd=ROOT, capture_output=True
    ).returncode:
        pytest.skip("needs the repository's history")
    project = Project(tmp_path_factory.mktemp("released"), environment)
    project.run(f"git -C {ROOT} archive {RELEASED} | tar -x --exclude tests; git init -q")
    project.set({**TOY, "model": str(toy_model), "studies": ["core", "vision"]})
    project.run("dvc repro")
    project.commit()
    return project


def test_version_1_of_each_method_still_gives_the_same_numbers(released, built):
    same = ["data/people.jsonl", "data/corpus/recency.json", "models/base", "curves/d1_d2.csv"]
    for name in [*same, *(f"models/{row}/model.safetensors" for row in ("d1_d2", "mixed"))]:
        assert (built.folder / name).read_bytes() == (released.folder / name).read_bytes(), name
    for name in CACHES:
        now, then = (xr.open_zarr(p.folder / f"activations/{name}.zarr") for p in (built, released))
        xr.testing.assert_equal(now, then)
    now, then = (dict(flatten(p.json("metrics/core.json"))) for p in (built, released))
    assert set(then) <= set(now)
    kept = [key for key in then if not key.endswith(("passed", "found", "versions"))]
    assert [now[key] for key in kept] == [then[key] for key in kept]


@pytest.mark.parametrize("kind", ["init", "clone"])
def test_an_upgrade_trains_nothing(kind, released, tmp_path):
    project = released.copy(tmp_path / "project")
    shutil.rmtree(project.folder / "src/recency")
    if kind == "clone":  # as `git pull` leaves it
        names = "src dvc.yaml pipeline/dvc.yaml .gitignore"
        project.run(
            f"(cd {ROOT}; tar -c {names}) | tar -x; rm recipe.json code.json pipeline/watch.yaml"
        )
    params = (project.folder / "params.yaml").read_bytes()
    assert "recency init --upgrade ." in project.run("dvc repro", ok=False)
    assert "Adopted the outputs of 11 stages" in project.run("recency init --upgrade .")
    analysed = [
        "analyse core",
        "analyse vision",
        "measure readers",
        "publish core",
        "publish vision",
    ]
    assert sorted(project.ran()) == [*analysed, "recipe"]
    assert (project.folder / "params.yaml").read_bytes() == params
    if kind == "clone":
        assert project.run("recency compare").count("release 0.1") == 2  # once in each table
        then = xr.open_zarr(project.folder / "activations/resnet.zarr").resid.values
        project.run("recency stage resnet")
        np.testing.assert_array_equal(
            xr.open_zarr(project.folder / "activations/resnet.zarr").resid, then
        )
        return
    assert len(project.run("dvc checkout; dvc status").splitlines()) <= 2
    project.run("touch data/mine.csv; dvc add data/mine.csv; recency init --upgrade .")
    project.set({"checkpoints.mixed.epochs": 1})
    assert "train mixed" in project.ran("dvc repro pipeline/dvc.yaml:train@mixed")
    (project.folder / "params.yaml").write_bytes(params)
    assert project.ran() == ["recipe"]


def test_what_edited_code_or_other_settings_made_is_not_adopted(released, tmp_path):
    project = released.copy(tmp_path / "project")
    project.run("rm -r src/recency; sed -i 's/ capture: c/ capture: x/' pipeline/dvc.lock")
    project.set({"checkpoints.mixed.epochs": 1})
    output = project.run("recency init --upgrade .")
    assert "capture@d1_d2 will be redone if needed: edited code made it" in output
    assert (
        "train@mixed will be redone if needed: it was made with another checkpoints.mixed" in output
    )
    assert "train@d1" not in output
