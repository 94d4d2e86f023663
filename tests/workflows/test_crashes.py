"""Nothing lost, and nothing silently wrong."""

import errno
import shutil
from collections import namedtuple

import pytest
from click.testing import CliRunner
from kills import LOCKS, kill_repeatedly, kill_when, repro_after_a_kill
from safetensors import SafetensorError
from support.projects import stages_in

from recency import RecencyError
from recency.cli.main import main
from recency.pipeline.dvc.lock import Lock
from recency.pipeline.workspace import current_graph

TRAIN = "recency stage train d1_d2"


def test_random_kills_end_with_the_same_metrics(project):
    fell, _ = kill_repeatedly(project, 3)
    assert fell.total() == 3


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_that_a_kill_left_empty_is_named_and_deleting_it_loses_nothing(project, lock):
    (project.folder / lock).write_text("")
    if "rwlock" in lock:
        assert f"{lock} is cut off" in project.run(TRAIN, ok=False)
    output, named = repro_after_a_kill(project)
    assert named == lock and {*stages_in(output)} <= {"recipe", "publish core"}
    assert project.run("git status --short metrics") == ""


def test_a_lock_that_is_cut_anywhere_is_refused_or_lacks_the_stages_identity(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    path, stage = project.folder / "pipeline/dvc.lock", current_graph().checkpoint("d1")
    whole, outcomes = path.read_text(), set()
    first = whole.index("  train@d1:")
    last = whole.index(stage.identity, first) + len(stage.identity)
    # The other stages would only make each reading slower.
    head, entry = whole[: whole.index("stages:\n") + 8], whole[first:last]
    for length in range(len(head + entry) + 1):
        path.write_text((head + entry)[:length])
        try:
            lock = Lock()
        except RecencyError as error:
            outcomes.add(str(error).split(". ")[0])
            continue
        lock.hashes(stage.name, "deps")
        assert (lock.identity(stage.name) == stage.identity) == (length == len(head + entry))
    assert outcomes == {f"pipeline/dvc.lock is {fault}" for fault in ("cut off", "not valid YAML")}


@pytest.mark.parametrize("settings", [{}, {"train.optimizer": "adamw", "train.method": "lora"}])
def test_training_resumes_to_the_same_weights_unless_a_parameter_changed(project, settings):
    def interrupt():
        assert kill_when(
            project, TRAIN, lambda _: any(project.folder.glob(".scratch/train/*/*/state*"))
        )

    project.set({"checkpoints.d1_d2.epochs": 8, "checkpoints.d1_d2.track": True, **settings})
    project.run(f"recency stage recipe; recency stage train d1; {TRAIN}")
    unbroken = project.json("models/d1_d2/recency.json")
    interrupt()
    assert "Resuming d1_d2 after epoch" in project.run(TRAIN)
    assert project.json("models/d1_d2/recency.json") == unbroken
    interrupt()
    project.set({"checkpoints.d1_d2.decay": False})
    assert "Resuming" not in project.run(f"recency stage recipe; {TRAIN}")


def test_a_diverged_loss_is_an_error_and_leaves_no_checkpoint(project):
    project.set({"train.lr": 1e38, "train.optimizer": "sgd"})
    assert "Lower train.lr" in project.run("dvc repro pipeline/dvc.yaml:train@d1", ok=False)
    assert not (project.folder / "models/d1").exists()


def test_damaged_inputs_are_errors(project):
    project.run(
        "truncate -s 1000 models/d1/model.safetensors; rm activations/mixed.zarr/resid/c.0.1.9.0"
    )
    for command in (TRAIN, "recency verify models/d1"):
        assert "model.safetensors is cut off" in project.run(command, ok=False)
    for command in ("recency stage analyse core", "recency verify activations/mixed.zarr"):
        assert "resid/c.0.1.9.0 is missing" in project.run(command, ok=False)


@pytest.mark.parametrize("stage", ["base", "corpus", "train d1", "capture d1_d2"])
def test_a_stage_that_cannot_fit_on_the_disk_refuses(project, stage, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    result = CliRunner().invoke(main, ["stage", *stage.split()])
    assert result.exit_code == 1 and "B of disk" in result.output and "it/s" not in result.output


@pytest.mark.parametrize(
    ("stage", "error", "words"),
    [
        ("train d1", SafetensorError("No space left on device"), "The disk is full"),
        ("train d1", SafetensorError("I/O error: File too large (os error 27)"), "ulimit -f"),
        ("capture d1_d2", OSError(errno.ENOSPC, "full"), "The disk is full"),
    ],
)
def test_a_disk_that_fills_is_an_error_and_spoils_nothing(
    project, stage, error, words, monkeypatch
):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.chdir(project.folder)
    writers = {"train": "recency.training.resume.save_file", "capture": "zarr.consolidate_metadata"}
    monkeypatch.setattr(writers[stage.split()[0]], fail)
    result = CliRunner().invoke(main, ["stage", *stage.split()])
    assert result.exit_code == 1 and words in result.output
    project.run("recency verify models/d1 && recency verify activations/d1_d2.zarr")
    assert not list(project.folder.glob("*/.draft-*"))
