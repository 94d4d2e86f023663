"""Stages side by side."""

import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import graph, recipe

from recency import RecencyError
from recency.pipeline.cores import take_share
from recency.pipeline.dvc.parallel import side_by_side, stale_work
from recency.pipeline.workspace import needed_for

STAGES = needed_for(graph("studies=[core,six_cohorts]"), ["core", "six_cohorts"])


@given(st.permutations(list(STAGES)), st.integers(1, 4))
def test_each_stage_runs_once_in_a_free_lane_after_its_inputs(order, count):
    done, busy = [], set()

    def run(stage):
        busy.add(stage.name)
        assert len(busy) <= count and {s.name for s in stage.after} <= set(done)
        os.sched_yield()
        busy.remove(stage.name)
        done.append(stage.name)

    side_by_side([STAGES[name] for name in order], count, run)
    assert sorted(done) == sorted(STAGES)


def test_independent_stages_overlap_and_nothing_starts_after_a_failure():
    both, started = threading.Barrier(2, timeout=60), []

    def run(stage):
        started.append(stage.name)
        both.wait()
        raise RecencyError("diverged")

    names = ("view@base", "train@d1", "train@d1_d2", "train@mixed")
    with pytest.raises(RecencyError):
        side_by_side([STAGES[name] for name in names], 2, run)
    assert sorted(started) == ["train@d1", "train@mixed"]


def test_work_that_lacks_an_input_or_follows_a_held_stage_is_left_to_dvc(tmp_path, monkeypatch):
    class Lock:
        def is_current(self, stage):
            return "train@d1_d2" not in stage.upstream()

    def names(*held):
        return {stage.name for stage in stale_work(STAGES.values(), Lock(), held)}

    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/corpus").mkdir(parents=True)
    assert names() == set()
    (tmp_path / "models/d1").mkdir(parents=True)
    assert names() == {
        *("train@d1_d2", "capture@d1_d2", "view@d1_d2__embeddings_reset"),
        "measure__readers@d1_d2",
    }
    assert names("train@d1_d2") == set()


@pytest.mark.parametrize(
    ("threads", "jobs", "share"), [("8", 2, "4"), ("1", 2, "1"), ("8", 1, "8")]
)
def test_a_share_of_the_cores(threads, jobs, share, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    take_share(jobs)
    assert os.environ["OMP_NUM_THREADS"] == share


def test_two_jobs_are_the_default_for_the_small_model_alone_in_one_process():
    assert recipe().compute.jobs == 2
    for overrides in (["compute.processes=2"], ["model=qwen2.5-3b", "preset=pythia-14m"]):
        assert recipe(*overrides).compute.jobs == 1
    with pytest.raises(RecencyError, match="compute.jobs=1"):
        recipe("compute.processes=2", "compute.jobs=2")
