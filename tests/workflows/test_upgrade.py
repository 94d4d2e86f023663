"""What earlier releases built is adopted, and today's code computes the same.

The projects are those that tests/stored_projects.py built with each release's own code.
"""

import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from safetensors.numpy import load_file
from support.projects import ALWAYS_RUN, ROOT, Project, stages_in

from recency.pipeline.recipe.changes import flatten

RELEASES = ("0.1", "0.2", "0.3", "0.4", "0.5")
UPGRADE, TRAIN = "recency init --upgrade .", "dvc repro pipeline/dvc.yaml:train@d1"
pytestmark = pytest.mark.xdist_group("released")
OLDER = [pytest.param(release, marks=pytest.mark.long) for release in RELEASES[:-1]]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(ROOT / "tests/stored/projects.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder := tmp_path_factory.mktemp("stored"))
    return folder


@pytest.fixture
def stored(unpacked, tmp_path, environment):
    def copy(name):
        project = Project(unpacked / name, environment).copy(tmp_path / name)
        project.run("mkdir src; git init -q")
        return project

    return copy


def assert_close(now, then, scale):
    """Another CPU rounds otherwise. docs/architecture.md says how a real change compares."""
    assert np.linalg.norm(np.float64(now) - then) <= 0.01 * np.linalg.norm(np.float64(scale))


def test_version_1_of_each_method_still_gives_the_same_numbers(stored, unpacked):
    project = stored("0.1")
    project.run(f"rm -r data models activations pipeline/dvc.* code.json; {UPGRADE}")
    project.make("core", "resnet")
    start = load_file(project.folder / "model/model.safetensors")
    for release in RELEASES:
        released = Project(unpacked / release, {})
        for name in ("data/people.jsonl", "data/corpus/recency.json", "models/base"):
            assert (project.folder / name).read_bytes() == (released.folder / name).read_bytes()
        for row in ("d1_d2", "mixed"):
            now, then = (
                load_file(p.folder / f"models/{row}/model.safetensors") for p in (project, released)
            )
            for name in then.keys() - {key for key in then if key.endswith("k_proj.bias")}:
                assert_close(now[name], then[name], then[name] - start[name])
        for path in (released.folder / "activations").glob("*.zarr"):
            now, then = xr.open_zarr(project.folder / "activations" / path.name), xr.open_zarr(path)
            assert_close(now.resid.values, then.resid.values, then.resid.values)
            assert all(now[name].variable.equals(then[name].variable) for name in then.coords)
            assert set(then.attrs) <= set(now.attrs)
        now, then = (dict(flatten(p.json("metrics/core.json"))) for p in (project, released))
        assert set(then) - {"gap_left"} <= set(now)
        assert now["probe.accuracy"] == pytest.approx(then["probe.accuracy"], abs=0.02)


@pytest.mark.parametrize("release", [*OLDER, RELEASES[-1]])
@pytest.mark.parametrize("kind", ["init", "clone"])
def test_an_upgrade_trains_nothing(release, kind, stored):
    project = stored(release)
    if kind == "clone":  # as `git pull` leaves it
        project.run(f"(cd {ROOT}; tar -c src dvc.yaml pipeline/dvc.yaml .gitignore) | tar -x")
        if release == "0.1":
            project.run("rm recipe.json code.json pipeline/watch.yaml")
    params = (project.folder / "params.yaml").read_bytes()
    assert UPGRADE in project.run("dvc repro", ok=False)
    said = project.run(UPGRADE)
    assert "redone" not in said and "unbuilt" not in project.run("cat pipeline/dvc.*l")
    if release in RELEASES[:2]:
        assert f"Adopted the outputs of {11 if release == '0.1' else 10} stages" in said
    analysed = ["analyse core", "measure readers", "publish core", "recipe"]
    if release == "0.1":
        analysed += ["analyse vision", "publish vision"]
    assert sorted(project.ran()) == sorted(analysed)
    assert project.run("dvc config core.analytics").strip().lower() == "false"
    assert (project.folder / "params.yaml").read_bytes() == params
    if kind == "init":
        assert project.run("dvc checkout; dvc status").split() == ALWAYS_RUN
    if (release, kind) == ("0.1", "init"):
        project.run(f"touch data/mine.csv; dvc add data/mine.csv; {UPGRADE}")
        project.set({"checkpoints.mixed.epochs": 1})
        assert "train mixed" in project.ran("dvc repro pipeline/dvc.yaml:train@mixed")
        (project.folder / "params.yaml").write_bytes(params)
        assert project.ran() == ["recipe"]


@pytest.mark.parametrize("release", OLDER[:2])
def test_what_edited_code_or_other_settings_made_is_not_adopted(release, stored):
    project = stored(release)
    edits = "s/ capture: c/ capture: x/; s/capture@d1_d2: v1/&-c0/"
    project.run(f"sed -i '{edits}' pipeline/dvc.lock")
    project.set({"checkpoints.mixed.repeats": 2})  # a setting that neither release had
    output = project.run(UPGRADE)
    assert "capture@d1_d2 will be redone if needed: edited code made it" in output
    other = "another checkpoints.mixed" if release == "0.1" else "other settings"
    assert f"train@mixed will be redone if needed: it was made with {other}" in output
    assert "train@d1 will" not in output and "train@d1_d2 will" not in output


@pytest.mark.parametrize(
    ("name", "reason"),
    [("bf16", "release 0.2 rounded its gradients"), ("gpu", "a GPU may have trained it")],
)
def test_checkpoints_with_wrongly_rounded_gradients_are_named_and_redone(name, reason, stored):
    project = stored(name)
    assert f"train@d1 will be redone if needed: {reason}" in project.run(UPGRADE)
    assert project.ran(TRAIN) == ["recipe", "train d1"]
    assert "redone" not in project.run(UPGRADE)


def test_a_checkpoint_recorded_under_another_recipe_is_named(stored):
    assert stored("mislabelled").run(UPGRADE).splitlines()[:2] == [
        "train@mixed will be redone if needed: its manifest has other settings than it was "
        "recorded under.",
        "So will what is made from those: capture@mixed.",
    ]


def test_what_release_1_got_wrong_is_redone_even_if_release_2_adopted_it(stored):
    project = stored("wrong")
    assert '"birth":"10th century"' in (project.folder / "data/people.jsonl").read_text()
    project.run("mkdir src/recency; touch src/recency/__init__.py")
    assert "is a copy of an earlier" in project.run(UPGRADE, ok=False)
    shutil.rmtree(project.folder / "src/recency")
    people, train, following, *_ = project.run(UPGRADE).splitlines()
    assert people.startswith("people will be redone if needed: table.csv was misread")
    assert train.startswith(
        "train@d1 will be redone if needed: release 0.1 may have run a phi model"
    )
    assert following == "So will what is made from those: corpus."
    assert project.ran(TRAIN) == ["recipe", "people", "corpus", "train d1"]
    assert '"birth":"10th century BC"' in (project.folder / "data/people.jsonl").read_text()


def test_copies_that_were_dealt_apart_are_named_and_other_documents_are_kept(stored):
    assert "redone" not in stored("documents").run(UPGRADE)
    project = stored("forms")
    corpus, following, *_ = project.run(UPGRADE).splitlines()
    assert corpus.startswith("corpus will be redone if needed: copies of one document")
    assert following == "So will what is made from those: train@d1."
    assert project.ran(TRAIN) == ["recipe", "corpus", "train d1"]


def test_an_upgrade_keeps_the_users_choice_of_telemetry(stored):
    project = stored("0.4")
    project.run(f"dvc config core.analytics true; {UPGRADE}")
    assert project.run("dvc config core.analytics").strip() == "true"


def test_a_cut_lock_stops_an_upgrade_with_a_message(stored):
    project = stored("0.2")
    project.run("truncate -s 60 pipeline/dvc.lock")
    assert "pipeline/dvc.lock is" in project.run(UPGRADE, ok=False)


def test_a_control_that_did_not_follow_its_rows_is_named_and_the_verdict_is_withheld(stored):
    project = stored("unequal")
    said = project.run(UPGRADE).splitlines()[0]
    assert said.startswith("train@mixed will be redone if needed: as a control, it must follow")
    output = project.run("dvc repro")
    assert [stage for stage in stages_in(output) if "train" in stage] == ["train mixed"]
    assert "withheld  Training order" in output and "found" not in output
    assert "D1 and D2 had 2 and 3 exposures" in " ".join(output.split())
    metrics = project.json("metrics/core.json")
    assert metrics["found"] is False and metrics["only_time_differs"] is False
    assert "says nothing about training order" in (project.folder / "report.html").read_text()
    ours, control = (
        xr.open_zarr(project.folder / f"activations/{n}.zarr") for n in ("d1_d2", "mixed")
    )
    assert set(ours.exposures.values) == {8, 12}
    np.testing.assert_array_equal(ours.exposures, control.exposures)


@pytest.mark.parametrize("name", ["namesakes", "days"])
def test_a_table_that_release_5_misread_is_named(name, stored):
    project = stored(name)
    assert project.run(UPGRADE).startswith("people will be redone if needed: table.csv was misread")
    if name == "days":
        assert "count of days" in project.run(TRAIN, ok=False)
    else:
        assert project.ran(TRAIN) == ["recipe", "people", "corpus", "train d1"]
        assert pd.read_json(project.folder / "data/people.jsonl", lines=True)["name"].is_unique
