"""What the released commits really build: it is adopted, and today's code computes the same."""

import shutil
import subprocess

import numpy as np
import pytest
import transformers
import xarray as xr
from support.projects import ROOT, TOY, Project

from recency.corpus.generated import generate
from recency.plumbing.seeds import stream
from recency.recipe.changes import flatten

RELEASED = {
    "0.1": "d104ed2739b1811b9f3dc56ecf6d8b6d050110d1",
    "0.2": "483a946e5f7dba7d8ed2a45155fd8552fe5b9f41",
}
CACHES = ("d1_d2", "mixed", "base", "d1_d2__embeddings_reset")
pytestmark = pytest.mark.xdist_group("released")


def unpack(project, release, *paths):
    commit = RELEASED[release]
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    project.run(f"git -C {ROOT} archive {commit} {' '.join(paths)} | tar -x --exclude tests")


def clone(release, folder, environment, values):
    project = Project(folder, environment)
    unpack(project, release)
    project.run("git init -q")
    project.set({**TOY, **values})
    return project


@pytest.fixture(scope="module")
def released(tmp_path_factory, environment, toy_model):
    """Gives a release's clone, built on first use. Tests change only copies of it."""
    built = {}

    def of(release):
        if release not in built:
            studies = ["core", "vision"] if release == "0.1" else ["core"]
            values = {"model": str(toy_model), "studies": studies}
            project = clone(release, tmp_path_factory.mktemp("released"), environment, values)
            project.run("dvc repro")
            project.commit()
            built[release] = project
        return built[release]

    return of


def with_installed_package(project, folder):
    project = project.copy(folder)
    shutil.rmtree(project.folder / "src/recency")
    return project


def assert_same_cache(now, then):
    """Today's may have more coordinates and attributes, and differs in nothing else."""
    now, then = xr.open_zarr(now), xr.open_zarr(then)
    xr.testing.assert_equal(now.drop_vars(set(now.coords) - set(then.coords)), then)
    # These two describe the files and the installed packages, and not the activations.
    kept = {k: v for k, v in then.attrs.items() if k not in ("versions", "checksums")}
    for row, earlier in zip(now.attrs.get("history", []), kept.pop("history", []), strict=True):
        assert row.items() >= earlier.items()
    assert now.attrs.items() >= kept.items()


@pytest.mark.parametrize("release", RELEASED)
def test_version_1_of_each_method_still_gives_the_same_numbers(release, released, built):
    released = released(release)
    same = ["data/people.jsonl", "data/corpus/recency.json", "models/base", "curves/d1_d2.csv"]
    for name in [*same, *(f"models/{row}/model.safetensors" for row in ("d1_d2", "mixed"))]:
        assert (built.folder / name).read_bytes() == (released.folder / name).read_bytes(), name
    for name in CACHES:
        assert_same_cache(*(p.folder / f"activations/{name}.zarr" for p in (built, released)))
    now, then = (dict(flatten(p.json("metrics/core.json"))) for p in (built, released))
    assert set(then) <= set(now)
    changed = ("passed", "found", "versions") if release == "0.1" else ("versions", "stamp.code")
    kept = [key for key in then if not key.endswith(changed)]
    assert {key: now[key] for key in kept} == {key: then[key] for key in kept}


@pytest.mark.parametrize(
    ("release", "kind"), [("0.1", "init"), ("0.1", "clone"), ("0.2", "init"), ("0.2", "clone")]
)
def test_an_upgrade_trains_nothing(release, kind, released, tmp_path):
    project = with_installed_package(released(release), tmp_path / "project")
    if kind == "clone":  # as `git pull` leaves it
        project.run(f"(cd {ROOT}; tar -c src dvc.yaml pipeline/dvc.yaml .gitignore) | tar -x")
        if release == "0.1":
            project.run("rm recipe.json code.json pipeline/watch.yaml")
    params = (project.folder / "params.yaml").read_bytes()
    assert "recency init --upgrade ." in project.run("dvc repro", ok=False)
    said = project.run("recency init --upgrade .")
    assert f"Adopted the outputs of {11 if release == '0.1' else 10} stages" in said
    assert "redone" not in said
    analysed = ["analyse core", "measure readers", "publish core", "recipe"]
    analysed += ["analyse vision", "publish vision"] * (release == "0.1")
    assert sorted(project.ran()) == sorted(analysed)
    assert (project.folder / "params.yaml").read_bytes() == params
    if (release, kind) == ("0.1", "clone"):
        assert project.run("recency compare").count("release 0.1") == 2  # once in each table
        then = xr.open_zarr(project.folder / "activations/resnet.zarr").resid.values
        project.run("recency stage resnet")
        np.testing.assert_array_equal(
            xr.open_zarr(project.folder / "activations/resnet.zarr").resid, then
        )
    elif kind == "init":
        assert len(project.run("dvc checkout; dvc status").splitlines()) <= 2
    if (release, kind) == ("0.1", "init"):
        project.run("touch data/mine.csv; dvc add data/mine.csv; recency init --upgrade .")
        project.set({"checkpoints.mixed.epochs": 1})
        assert "train mixed" in project.ran("dvc repro pipeline/dvc.yaml:train@mixed")
        (project.folder / "params.yaml").write_bytes(params)
        assert project.ran() == ["recipe"]


@pytest.mark.parametrize("release", RELEASED)
def test_what_edited_code_or_other_settings_made_is_not_adopted(release, released, tmp_path):
    project = with_installed_package(released(release), tmp_path / "project")
    edits = "s/ capture: c/ capture: x/; s/capture@d1_d2: v1/&-c0/"
    project.run(f"sed -i '{edits}' pipeline/dvc.lock")
    project.set({"checkpoints.mixed.repeats": 2})  # a setting that neither release had
    output = project.run("recency init --upgrade .")
    assert "capture@d1_d2 will be redone if needed: edited code made it" in output
    other = "another checkpoints.mixed" if release == "0.1" else "other settings"
    assert f"train@mixed will be redone if needed: it was made with {other}" in output
    assert "train@d1 will" not in output and "train@d1_d2 will" not in output


def test_checkpoints_that_release_2_trained_in_bf16_are_named_and_redone(released, tmp_path):
    project, command = released("0.2").copy(tmp_path / "p"), "dvc repro pipeline/dvc.yaml:train@d1"
    project.set({"train.precision": "bf16"})
    project.run(f"{command}; rm -r src/recency")
    said = project.run("recency init --upgrade .")
    assert "train@d1 will be redone if needed: release 0.2 rounded its gradients" in said
    assert project.ran(command) == ["recipe", "train d1"]


def test_a_checkpoint_recorded_under_another_recipe_is_named(released, tmp_path):
    """What release 0.2 left when a second run changed the settings while the first trained."""
    project = released("0.2").copy(tmp_path / "project")
    project.set({"checkpoints.mixed.epochs": 1})
    project.run("dvc repro recipe; dvc commit -f pipeline/dvc.yaml:train@mixed; rm -r src/recency")
    assert project.run("recency init --upgrade .").splitlines()[:2] == [
        "train@mixed will be redone if needed: its manifest has other settings than it was "
        "recorded under.",
        "So will what is made from those: capture@mixed.",
    ]


def test_what_release_1_got_wrong_is_redone_even_if_release_2_adopted_it(
    tmp_path, environment, tokenizer
):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 2048}
    config = transformers.PhiConfig(**sizes, num_attention_heads=4)  # its head has a bias
    for part in (transformers.PhiForCausalLM(config), tokenizer):
        part.save_pretrained(tmp_path / "model")
    table = generate(120, stream(1)).assign(birth=["1961", "12 July 1000 BC"] * 60)
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "project").mkdir()
    values = {"model": "../model", "data.source": "../table.csv"}
    project = clone("0.1", tmp_path / "project", environment, values)
    project.run("dvc repro pipeline/dvc.yaml:train@d1; rm -r src/recency")
    unpack(project, "0.2", "src", "dvc.yaml")
    assert "outputs of 4 stages" in project.run("PYTHONPATH=src recency init --upgrade .")
    assert '"birth":"10th century"' in (project.folder / "data/people.jsonl").read_text()

    assert "is a copy of an earlier" in project.run("recency init --upgrade .", ok=False)
    people, train, following, *_ = project.run(
        "rm -r src/recency; recency init --upgrade ."
    ).splitlines()
    assert people.startswith("people will be redone if needed: ../table.csv was misread")
    assert train.startswith("train@d1 will be redone if needed: release 0.1 scaled Adafactor")
    assert following == "So will what is made from those: corpus."
    ran = project.ran("dvc repro pipeline/dvc.yaml:train@d1")
    assert ran == ["recipe", "people", "corpus", "train d1"]
    assert '"birth":"10th century BC"' in (project.folder / "data/people.jsonl").read_text()
