"""A remote that is damaged, silent or versioned costs no training, and spoils no clone."""

import json
import shlex
import socket
import time

import pytest
from support import s3
from support.projects import Project, recipe_from_docs, stages_in

from recency.pipeline.dvc import remote, request
from recency.pipeline.dvc.lock import hashes, read_yaml

pytestmark = pytest.mark.xdist_group("remotes")
ANALYSIS = {"recipe", "base", "publish core"}  # all that a clone with everything in reach may run


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    with s3.started(tmp_path_factory.mktemp("s3")) as running:
        yield running


def clone(project, name="clone"):
    project.commit()
    project.run(f"git clone -q . ../{name}")
    return Project(project.folder.with_name(name), project.environment)


@pytest.fixture
def pushed(project, tmp_path):
    project.run(f"dvc remote add -d lab {tmp_path}/remote; dvc push")
    return project


def on_remote(project, stage, name):
    """The remote's copy of the file `name` of a stage's first output."""

    def place(md5):
        return project.folder.with_name("remote") / "files/md5" / md5[:2] / md5[2:]

    entry = read_yaml(project.folder / "pipeline/dvc.lock")["stages"][stage]
    listing = next(md5 for md5 in hashes(entry, "outs").values() if md5.endswith(".dir"))
    files = json.loads(place(listing).read_bytes())
    path = place(next(file["md5"] for file in files if file["relpath"] == name))
    path.chmod(0o644)
    return path


def test_words_in_a_message_are_not_options(pushed):
    said = clone(pushed).run("dvc exp run -m 'try the default recipe again'")
    assert set(stages_in(said)) <= ANALYSIS


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("exp run -m 'do not --force this recipe'", (True, True, False, False)),
        ("exp run -n recipe --allow-missing", (True, True, False, True)),
        ("repro -qf", (True, False, True, False)),
        ("repro --no-run-cache", (True, False, False, False)),
        ("repro dvc.yaml:recipe", (False, False, False, False)),
        ("repro --downstream recipe", (True, True, False, False)),
        ("exp exec-run --infofile x", (True, True, False, False)),
    ],
)
def test_the_request_is_read_as_dvc_reads_it(line, expected, monkeypatch):
    words = ["/bin/dvc", *shlex.split(line)]
    monkeypatch.setenv("DVC_STAGE", "recipe")
    monkeypatch.setattr(request.ownership, "runs", lambda: {1: " ".join(words)})
    monkeypatch.setattr("psutil.Process.cmdline", lambda _: ["python", *words])
    assert request.request() == expected


def test_a_missing_chunk_is_captured_again_and_nothing_is_trained(pushed):
    on_remote(pushed, "capture@mixed", "resid/c.0.1.9.0").unlink()
    said = (theirs := clone(pushed)).run("dvc repro")
    assert set(stages_in(said)) - ANALYSIS == {"capture mixed"} and "is made again" in said
    assert theirs.json("metrics/core.json") == pushed.json("metrics/core.json")


@pytest.mark.parametrize("first", ["", "dvc pull;"])
def test_cut_weights_stop_the_run_and_a_mended_remote_mends_the_clone(first, pushed):
    whole = (path := on_remote(pushed, "train@d1", "model.safetensors")).read_bytes()
    path.write_bytes(whole[:1000])
    said = (theirs := clone(pushed)).run(f"{first} dvc repro", ok=False)
    assert "models/d1/model.safetensors is missing, cut off or altered" in said
    path.write_bytes(whole)
    assert set(theirs.ran()) <= ANALYSIS
    assert (theirs.folder / "models/d1/model.safetensors").read_bytes() == whole


def test_a_remote_that_never_answers_gets_a_line_and_a_deadline(monkeypatch, project, capsys):
    from dvc.repo import Repo

    monkeypatch.setattr(remote, "DEADLINE", 1)
    for key, value in s3.KEYS.items():
        monkeypatch.setenv(key, value)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        project.run(f"dvc remote add -d lab s3://lab; dvc remote modify lab endpointurl {address}")
        with Repo(project.folder) as repo:
            asked, start = remote.Remote(repo, "lab"), time.time()
            for _ in range(2):
                with pytest.raises(OSError, match="no answer in 1 seconds"):
                    asked.pull_records()
    assert time.time() - start < 60 and capsys.readouterr().err.count("Asking the remote") == 1


def test_a_version_aware_remote_serves_a_clone(project, server, monkeypatch):
    if not server:
        pytest.skip("no S3 server: install SeaweedFS (`weed`), as .ci/run does")
    import s3fs

    for key, value in s3.KEYS.items():
        monkeypatch.setenv(key, value)
    address = server.make_bucket("versioned")
    s3fs.S3FileSystem(endpoint_url=address).make_bucket_versioned("versioned")
    project.environment = {**project.environment, **s3.KEYS}
    project.run(
        f"dvc remote add -d lab s3://versioned/lab; dvc remote modify lab endpointurl {address};"
        "dvc remote modify lab version_aware true; dvc push"
    )
    assert "version_id" in (project.folder / "pipeline/dvc.lock").read_text()
    assert project.ran() == ["recipe"] and "current" in project.run("recency status")
    theirs = clone(project)
    ran = theirs.ran("dvc exp run -S probe.C=1")
    assert set(ran) - ANALYSIS == {"analyse core"}
    assert set(theirs.ran("dvc exp run -S probe.C=null")) <= ANALYSIS
    assert theirs.json("metrics/core.json") == project.json("metrics/core.json")


@pytest.mark.parametrize("command", ["dvc repro", "dvc exp run -S probe.C=1"])
def test_a_note_among_the_outputs_stops_the_run_and_is_kept(command, project):
    names = ["results/core/notes.md", "figures/core/mine.svg"]
    if command == "dvc repro":
        names += ["results/core/notes.csv", "models/d1/README.md", "activations/mixed.zarr/x.txt"]
    for name in names:
        (project.folder / name).write_text("mine")
        assert f"would delete {name}" in project.run(command, ok=False)
        (project.folder / name).rename(project.folder / "kept")
    (project.folder / "results/core/.DS_Store").write_text("")
    project.run(command)


def test_a_linked_folder_is_refused_first_and_dvcs_way_works(fresh, tmp_path):
    (larger := tmp_path / "larger").mkdir()
    (fresh.folder / "activations").symlink_to(larger)
    for command in ("dvc repro", "recency doctor"):
        said = fresh.run(command, ok=False)
        assert "activations is a link" in said and "dvc cache dir" in said
        assert stages_in(said) in ([], ["recipe"])
    (fresh.folder / "activations").unlink()
    fresh.run(
        recipe_from_docs("sharing.md", "Keep the large files on another disk"), DISK=str(larger)
    )
    fresh.run("dvc repro; recency verify activations/d1_d2.zarr; recency verify models/d1")
    assert (fresh.folder / "models/d1/model.safetensors").resolve().is_relative_to(larger)
    assert fresh.ran() == ["recipe"]


def test_two_built_branches_merge_and_one_command_rebuilds(project):
    project.run("git checkout -qb other")
    project.set({"probe.C": 1})
    project.run("dvc repro"), project.commit()
    project.run("git checkout -q -")
    project.set({"capture.tokens": [-2, -1]})
    project.run("dvc repro"), project.commit()
    project.run("git merge other", ok=False)
    ran = project.ran(recipe_from_docs("sharing.md", "Merge two built branches"))
    assert ran == ["recipe", "analyse core", "publish core"]
    assert not project.run("git status --porcelain") and "current" in project.run("recency status")
    assert project.json("recipe.json")["probe"]["C"] == 1


def test_what_counts_in_a_studys_identity_is_committed_or_named(project):
    project.run("recency new-study mine; mkdir my-model; touch my-model/model.safetensors")
    project.run("touch src/studies/weights.parquet scores.csv")
    path = project.folder / "src/studies/mine.py"
    path.write_text(
        path.read_text().replace("    figures=f", '    files=["scores.csv"],\n    figures=f')
    )
    project.set({"studies": ["mine"]})
    said = project.run("dvc repro recipe; git add -A")
    assert said.count("git ignores") == 1 and "`git add -f scores.csv`" in said
    tracked = project.run("git ls-files").split()
    assert "src/studies/weights.parquet" in tracked and "my-model/model.safetensors" not in tracked
    assert "git ignores" not in project.run("git add -f scores.csv; dvc repro recipe")
