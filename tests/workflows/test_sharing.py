"""The commands of docs/sharing.md."""

import json
import shutil
import sys

import numpy as np
import pytest
import xarray as xr
from support import s3
from support.projects import (
    DEFAULT_PARAMS,
    FEW_CELLS,
    ROOT,
    TOY,
    Project,
    recipe_from_docs,
    stages_in,
)

import recency

pytestmark = pytest.mark.xdist_group("sharing")


def docs(heading):
    return recipe_from_docs("sharing.md", heading)


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    """A new server takes no file for 15 seconds, so it starts before the tests that need none."""
    with s3.started(tmp_path_factory.mktemp("s3")) as running:
        yield running


def clone(project, folder):
    project.run(f"git clone -q . {folder}")
    return Project(folder, project.environment)


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_colleague_probes_without_training(kind, project, tmp_path, server, monkeypatch):
    commands, remote = docs("Push"), str(tmp_path / "remote")
    if kind == "s3":
        if not server:
            pytest.skip("no S3 server: install SeaweedFS (`weed`), as .ci/run does")
        for key, value in s3.KEYS.items():
            monkeypatch.setenv(key, value)
        endpoint = f"dvc remote modify lab endpointurl {server.make_bucket('lab')}\ngit add"
        commands, remote = commands.replace("git add", endpoint), "s3://lab/caches"
        project.environment = {**project.environment, **s3.KEYS}
    project.run(commands, REMOTE=remote)
    colleague = clone(project, tmp_path / "colleague")

    lazy = recency.open_activations("d1_d2", repo=colleague.folder, rev="HEAD")
    expected = xr.open_zarr(project.folder / "activations/d1_d2.zarr")
    np.testing.assert_array_equal(lazy.resid.sel(layer=2, token=8), expected.resid[:, 2, 8])

    alone = colleague.run(docs("Probe one cache"))
    assert [path.name for path in (colleague.folder / "activations").iterdir()] == ["d1_d2.zarr"]
    ran = stages_in(colleague.run(docs("Redo a study with other probe settings")))
    assert ran == ["recipe", "analyse core", "publish core"]
    assert not list(colleague.folder.glob("models/*/*.safetensors"))
    metrics = colleague.json("metrics/core.json")
    assert metrics["stamp"] != project.json("metrics/core.json")["stamp"]
    assert (
        json.loads(alone[alone.index("{") :])["probe"]["accuracy"] == metrics["probe"]["accuracy"]
    )

    third = clone(project, tmp_path / "third")
    third.run(docs("Pull everything"))
    assert third.ran() == ["recipe"]
    for command in ("push", "checkout", "status", "metrics diff", "plots diff"):
        assert len(third.run(f"dvc {command}").splitlines()) <= 5, command
    edges = third.run("dvc dag --dot")
    assert '"pipeline/dvc.yaml:train@d1" -> "pipeline/dvc.yaml:train@d1_d2"' in edges
    assert "d1_d2: facts of D2" in third.run(docs("Look inside and check"))


def test_reading_a_column_moves_only_that_column(project, tmp_path, monkeypatch):
    from dvc.api import DVCFileSystem

    project.run(docs("Push"), REMOTE=str(tmp_path / "remote"))
    fetched, real = [], DVCFileSystem.cat_file
    monkeypatch.setattr(DVCFileSystem, "cat_file", lambda fs, p: fetched.append(p) or real(fs, p))
    monkeypatch.chdir(clone(project, tmp_path / "colleague").folder)
    namespace = {}
    exec((ROOT / "docs/sharing.md").read_text().split("```python\n")[1].split("```")[0], namespace)
    assert namespace["column"].shape == (120, 32) and set(namespace["cohorts"]) == {"D1", "D2"}
    assert [path for path in fetched if "resid" in path] == [
        "/activations/d1_d2.zarr/resid/c.0.2.8.0"
    ]

    from_url = recency.open_activations("d1_d2", repo=f"file://{project.folder}")
    np.testing.assert_array_equal(from_url.resid[:, 2, 8], namespace["column"])
    with pytest.raises(recency.RecencyError, match="built and pushed"):
        recency.open_activations("six_d6", rev="HEAD")
    shutil.rmtree(tmp_path / "remote")
    with pytest.raises(recency.RecencyError, match="missing"):
        namespace["data"].resid[:, 1, 8].load()


def test_a_project_made_by_the_installed_package(tmp_path, environment, toy_model):
    """A wheel, built from a git URL, installed apart from the checkout's source.

    An experiment has left its settings in the origin, and they must not reach new projects.
    """
    work, site = Project(tmp_path, environment), tmp_path / "site"
    (tmp_path / "origin").mkdir()
    files = "src pipeline metrics pyproject.toml README.md LICENSE *.yaml"
    files += " .gitignore .gitattributes .dvcignore {data,models,activations}/README.md"
    work.run(f"(cd {ROOT} && tar c {files} | tar x -C {tmp_path}/origin); cd origin; git init -q")
    origin = Project(tmp_path / "origin", environment)
    origin.set({"studies": ["core", "theirs"], "seed": 3})
    origin.commit()
    pip = f"{sys.executable} -m pip --quiet"
    work.run(f"{pip} wheel --no-deps --no-build-isolation git+file://{tmp_path}/origin")
    work.run(f"{pip} install --no-deps --target site recency-*.whl")
    usual = shutil.which("recency", path=environment["PATH"])
    (site / "bin/recency").write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{site}" exec {usual} "$@"\n'
    )
    work.environment = {**environment, "PATH": f"{site}/bin:{environment['PATH']}"}

    start, *rest = docs("A project of your own").splitlines()
    work.run(start)
    study = Project(tmp_path / "my-study", work.environment)
    assert (study.folder / "pipeline/dvc.yaml").read_text() == (
        ROOT / "pipeline/dvc.yaml"
    ).read_text()
    assert (study.folder / "params.yaml").read_text() == DEFAULT_PARAMS.read_text()
    notes = study.run("git status --short --untracked-files data models activations")
    assert notes.count("README.md") == 3
    study.set({**TOY, **FEW_CELLS, "model": str(toy_model)})
    assert "Training order:" in work.run("\n".join(rest))
    assert len(study.run("dvc status").splitlines()) <= 5
    assert "already has" in work.run(start, ok=False)

    assert "Shipped: pythia-14m" in study.run("recency report >/dev/null; cat report.html")
    study.run("recency new-study mine")
    study.commit()
    assert "publish mine" in study.ran("dvc exp run -S 'studies=[core,mine]'")

    work.run("echo '# a new release' | tee -a site/recency/{probes/solver,training/step}.py")
    assert study.ran() == ["recipe"]
    work.run("echo 'NEW = 1' >> site/recency/probes/solver.py")
    assert {stage.split()[0] for stage in study.ran()} == {"recipe", "analyse", "publish"}
    study.run("echo '# mine' >> dvc.yaml; recency init --upgrade .")
    assert "# mine" in (study.folder / "dvc.yaml.old1").read_text()
    assert "# mine" not in (study.folder / "dvc.yaml").read_text()
