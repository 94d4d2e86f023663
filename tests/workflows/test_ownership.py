"""One run at a time owns a project, and its processes end with it."""

import pytest
from kills import kill_all, kill_dvc_alone, start_until

ENDLESS = {"checkpoints.d1.epochs": 100_000}
RECORDS = ("recipe.json", "code.json", "dvc.lock", "pipeline/dvc.yaml", "pipeline/dvc.lock")


@pytest.fixture
def training(project):
    """Start a command, and return its process once d1 is in a training that will not end."""

    def start(command, **settings):
        project.set({**ENDLESS, **settings})
        begun = lambda _: any(project.folder.glob(".scratch/train/d1/*/state*"))  # noqa: E731
        run = start_until(project, command, begun)
        assert run.poll() is None, (project.folder / ".git/output").read_text()
        return run

    yield start
    kill_all(project)


def test_a_second_run_is_refused_before_it_writes(project, training):
    run = training("exec dvc repro")
    project.set({"train.lr": 0.001})
    before = [(project.folder / name).read_bytes() for name in RECORDS]
    for command in (
        "dvc repro",
        "dvc exp run",
        "dvc repro pipeline/dvc.yaml:train@mixed",
        "dvc repro --force --single-item pipeline/dvc.yaml:capture@mixed",
        "recency build base",
        "recency stage recipe",
    ):
        assert "busy" in project.run(command, ok=False), command
        assert [(project.folder / name).read_bytes() for name in RECORDS] == before, command
    project.run("dvc exp run --temp recipe")  # a copy is another project
    assert run.poll() is None
    kill_dvc_alone(project, run)


@pytest.mark.parametrize("command", ["OMP_NUM_THREADS=2 exec dvc repro", "exec recency build d1"])
def test_no_process_outlives_the_one_that_the_user_started(project, training, command):
    kill_dvc_alone(project, training(command, **{"compute.jobs": 2}))
    assert project.ran("dvc repro recipe") == ["recipe"]


def test_a_stage_that_was_typed_by_hand_owns_the_project_too(project, training):
    training("recency stage recipe; recency stage train d1")
    assert "busy" in project.run("dvc repro", ok=False)
