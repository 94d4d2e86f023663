"""A shared project shows nothing stale, leaks nothing private, and trains nothing twice."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from lab import Lab
from oracle import TABLE, Oracle, write_table
from support import environments
from support.projects import ROOT, Project, stages_in

import recency
from recency.models.checkpoints import open_checkpoint
from recency.plumbing.hashing import hash_files

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory, environment, toy_model):
    return Oracle(tmp_path_factory.mktemp("oracle"), environment, toy_model)


@pytest.fixture
def mine(oracle, tmp_path):
    project = oracle.blank.copy(tmp_path / "mine")
    project.set({"studies": ["parent"]})
    project.run(f"dvc remote add -d lab {tmp_path}/remote")
    return project


def shared(project, name="theirs"):
    """Push with DVC's bare command, and return a fresh clone."""
    project.commit()
    project.run(f"dvc push; git clone -q . ../{name}")
    return Project(project.folder.with_name(name), project.environment)


def trains(output):
    return [stage for stage in stages_in(output) if stage.startswith("train")]


def is_shown(project, study="parent"):
    page = project.folder / "report.html"
    return project.json(f"metrics/{study}.json")["activations"] in page.read_text()


@pytest.mark.long
def test_random_moves(oracle, tmp_path):
    counts = Lab(oracle, tmp_path).wander(9)
    assert counts["results compared"] and counts["pages compared"] and counts["checkpoints trained"]


@pytest.mark.parametrize("tracked", [TABLE, pytest.param("inputs", marks=pytest.mark.long)])
def test_a_corrected_table_is_never_taken_for_the_old_one(tracked, mine, oracle):
    def write(number):
        write_table(mine, number)
        if tracked != TABLE:
            mine.run(f"mkdir -p inputs; mv -f {TABLE} inputs")

    write(0)
    mine.set({"data.source": TABLE if tracked == TABLE else "inputs/mine.csv"})
    mine.run(f"dvc repro; dvc add {tracked}" + "; dvc repro" * (tracked != TABLE))
    early = shared(mine, "early")
    early.run("recency status")  # The pin stands in for the table.
    early.run("dvc pull")
    write(1)
    mine.run(f"dvc add {tracked}")
    theirs, advice = shared(mine), f"dvc pull {tracked}.dvc"
    early.run("git pull -q")
    for clone in (theirs, early):  # One has no table, and the other still has the old one.
        for command in ("recency status", "recency report", "dvc repro --pull --allow-missing"):
            assert advice in clone.run(command, ok=False)
    assert "the content of the table has changed" in theirs.run(f"{advice}; recency status", False)
    theirs.run("dvc exp run --pull --allow-missing")
    corrected = oracle.metrics(0.003, 0, "parent", 1)["activations"]
    assert theirs.json("metrics/parent.json")["activations"] == corrected


def test_a_tracked_model_folder_is_held_to_its_dvc_file_too(mine, toy_model):
    shutil.copytree(toy_model, mine.folder / "models/own")
    mine.set({"model": "models/own"})
    mine.run("dvc repro; dvc add models/own")
    assert not trains(shared(mine, "early").run("recency status; dvc exp run -S probe.C=1"))
    mine.run("echo more > models/own/notes.txt; dvc add models/own")
    assert "dvc pull models/own.dvc" in shared(mine).run("dvc repro --allow-missing", ok=False)


def test_every_run_leaves_the_page_true(mine):
    mine.run("dvc repro")
    theirs = shared(mine)
    mine.run("git branch first; git checkout -qb other; dvc exp run -S seed=1")
    other = mine.json("metrics/parent.json")
    mine.commit()
    mine.run("git checkout -q first; dvc checkout; dvc repro")
    assert mine.json("metrics/parent.json") != other and is_shown(mine)
    assert "Report:" not in mine.run("dvc repro")
    mine.run("recency build child")
    assert is_shown(mine, "child") and len(mine.run("dvc status").splitlines()) <= 5
    mine.run("dvc exp run -S train.lr=1e38 -S train.optimizer=sgd", ok=False)
    assert not (mine.folder / "report.html").exists()
    theirs.run("dvc pull; dvc repro")
    assert is_shown(theirs)


@pytest.mark.long
def test_what_was_pulled_or_pushed_is_not_trained_again(mine, tmp_path):
    mine.run("dvc repro")
    theirs, third = shared(mine), shared(mine, "third")
    assert trains(theirs.run("dvc pull; dvc exp run -n one -S seed=1")) == ["train d1"]
    assert not trains(theirs.run("dvc exp run -S seed=0"))
    assert theirs.json("metrics/parent.json") == mine.json("metrics/parent.json")
    theirs.run("dvc exp push --run-cache origin one")
    assert stages_in(third.run("dvc exp run -S probe.C=1")) == [
        "recipe",
        "analyse parent",
        "publish parent",
    ]
    assert not trains(third.run("dvc exp run -S seed=1"))
    assert trains(third.run("dvc repro --force")) == ["train d1"]

    last = shared(mine, "last")
    (tmp_path / "remote").rename(tmp_path / "unmounted")
    for _ in ("no folder", "an empty one"):
        said = last.run("dvc repro", ok=False)
        assert "may not be mounted" in said and not trains(said)
        (tmp_path / "remote").mkdir(exist_ok=True)
    (tmp_path / "remote/files").mkdir()
    said = last.run("dvc repro")
    assert "share it with `dvc push`" in said and trains(said) == ["train d1"]


def test_an_experiment_that_adds_a_study_records_its_summary(mine):
    mine.run("dvc repro")
    mine.commit()
    mine.run("dvc exp run -n both -S 'studies=[parent,child]'")
    assert "metrics/summary/child.json" in mine.run("dvc metrics diff HEAD both")


@pytest.mark.parametrize("name", ["mine.jsonl", "notes/my [own] file.txt", "src/words.json"])
def test_a_private_file_is_not_staged(name, mine):
    (path := mine.folder / name).parent.mkdir(exist_ok=True)
    path.write_text("too short to run on")
    if name.endswith(".jsonl"):
        assert path.name not in mine.run("git add -An")
    mine.set({"data.documents": name, "data.aliases": None})
    mine.run("dvc repro", ok=False)
    assert path.name not in mine.run("git checkout -q .gitignore; git add -A; git ls-files")
    assert path.name in mine.run(f"git add -f ':(literal){name}'; dvc repro || git ls-files")


def test_random_weights_survive_another_kind_of_cpu(mine, tmp_path):
    mine.set({"train.init": "random"})
    mine.run("dvc repro pipeline/dvc.yaml:corpus")
    cold = Project(mine.folder, environments.cold(tmp_path))
    cold.run("recency stage train d1", ATEN_CPU_CAPABILITY="default")
    pointer = json.loads((mine.folder / "models/base").read_text())
    (mine.folder / "models/base").unlink()
    pointer["drawn"]["seed"] = 1
    (mine.folder / "models/base").write_text(json.dumps(pointer))
    with pytest.raises(recency.RecencyError, match="other random weights"):
        open_checkpoint(mine.folder / "models/base").model()


@pytest.mark.filterwarnings("ignore:.*Zarr")
def test_a_cache_is_probed_and_copied_outside_its_project(built, tmp_path):
    elsewhere = Project(tmp_path, built.environment)
    elsewhere.run(f"git init -q; dvc init -q; dvc import -q {built.folder} activations/d1_d2.zarr")
    probed = elsewhere.run("recency probe d1_d2.zarr -S probe.features=raw")
    assert (
        json.loads(probed)["probe"]["accuracy"]
        == built.json("metrics/core.json")["probe"]["accuracy"]
    )
    elsewhere.run("echo 'theirs: 1' > params.yaml; recency probe d1_d2.zarr")

    part = recency.open_activations("d1_d2", built.folder).isel(layer=[0])
    part.to_zarr(tmp_path / "part.zarr", consolidated=True)
    xr.testing.assert_equal(copy := recency.open_activations(tmp_path / "part.zarr"), part)
    assert copy.resid.dtype == np.float32
    for cache, chunk in (("part.zarr", "resid/c/0/0/0/0"), ("d1_d2.zarr", "layer/c.0")):
        (tmp_path / cache / chunk).unlink()
        with pytest.raises(recency.RecencyError, match="is missing"):
            recency.open_activations(tmp_path / cache).load()


def test_a_shipped_cell_gives_its_runs_figure_in_any_folder(built, tmp_path):
    elsewhere = Project(tmp_path, built.environment)
    elsewhere.run(f"python {ROOT}/tools/ship_cell.py {built.folder}")
    cache = "examples/headline/d1_d2.zarr"
    probed = json.loads(elsewhere.run(f"recency verify {cache} >/dev/null; recency probe {cache}"))
    assert probed["fixed_cell"] == built.json("metrics/core.json")["fixed_cell"]
    cut = recency.open_activations(tmp_path / cache)
    whole = recency.open_activations("d1_d2", built.folder)
    assert cut.sizes["layer"] == cut.sizes["token"] == 1
    assert (cut.resid.values == whole.resid.sel(layer=cut.layer, token=cut.token).values).all()


def test_status_names_what_is_stale_and_changes_nothing(built, tmp_path):
    built.run(f"git clone -q . {tmp_path}/bare")
    bare = Project(tmp_path / "bare", {**built.environment, "PYTHONDONTWRITEBYTECODE": "1"})
    before = hash_files(bare.folder, bare.folder.rglob("*"))
    assert bare.run("recency status") == "core: current\n"
    assert hash_files(bare.folder, bare.folder.rglob("*")) == before
    edits = {
        "sed -i 's/  C:.*/  C: 1/' params.yaml": "probe.C was 0.1 and is 1.0",
        "echo 'NEW = 1' >> src/recency/training/step.py": "Other code made it: that of train@",
        "sed -i '/entities/s/120/121/' metrics/core.json": "not the file that the run",
        "sed -i 's/\\[core\\]/[core, washout]/' params.yaml": "current\nwashout: stale. There",
    }
    for edit, reason in edits.items():
        assert reason in bare.run(f"git checkout -q .; {edit}; recency status", ok=False)


def test_dvcs_tables_hold_only_the_rows_that_listed_studies_need(built):
    header = built.run("dvc exp show --csv").splitlines()[0]
    assert "checkpoints.d1_d2.epochs" in header and "six_d" not in header
    assert "three_d" not in header and "views.d1_d2__resets" not in header
