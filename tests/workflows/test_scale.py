"""Several processes and a Dask cluster give one process's results."""

import os
import signal
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster
from kills import kill_when
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from recency.activations.cache import Cache
from recency.probes import grid
from recency.probes.grid import Prober


def test_two_processes_train_and_capture_as_one_does(project):
    def results():
        project.run("recency stage recipe; recency stage train d1_d2; recency stage capture d1")
        weights = load_file(project.folder / "models/d1_d2/model.safetensors")
        return {k: v.clone() for k, v in weights.items()}, xr.open_zarr(
            project.folder / "activations/d1.zarr"
        ).load()

    # 240 samples: the last batch has one, so the second process gets none of it.
    project.set({"train.batch_size": 239, "compute.micro_batch": 50})
    project.run("recency stage recipe; recency stage train d1")
    start = load_file(project.folder / "models/d1/model.safetensors")
    alone, cache = results()
    project.set({"compute.processes": 2})
    together, shared = results()
    for name, expected in alone.items():
        if not name.endswith("k_proj.bias"):  # no true gradient: Adafactor scales its noise up
            assert (together[name] - expected).norm() < 1e-3 * (expected - start[name]).norm(), name
    xr.testing.assert_equal(cache, shared)


def test_a_sharded_run_that_is_killed_resumes_to_an_ordinary_checkpoint(project):
    command = "recency stage recipe; recency stage train d1"
    project.set({"checkpoints.d1.epochs": 4})
    project.run(command)
    alone = project.json("models/d1/recency.json")["curves"]
    project.set({"compute.processes": 2, "compute.sharding": "fsdp"})
    saved = lambda _: len(list(project.folder.glob(".scratch/train/*/*/state*"))) > 1  # noqa: E731
    assert kill_when(project, command, saved)
    assert "Resuming d1 after epoch" in project.run(command)
    AutoModelForCausalLM.from_pretrained(project.folder / "models/d1")
    sharded = project.json("models/d1/recency.json")["curves"]
    assert [p["value"] for p in sharded] == pytest.approx([p["value"] for p in alone], abs=0.01)


@dataclass(frozen=True)
class Fatal(Cache):
    """Kills the first worker that reads from it."""

    marker: str

    def column(self, cell):
        try:
            os.close(os.open(self.marker, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            pass
        else:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().column(cell)


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_gives_the_same_metrics_also_when_a_worker_is_killed(
    project, tmp_path, monkeypatch
):
    expected = project.json("metrics/core.json")
    cache, here = Cache.open(project.folder / "activations/d1_d2.zarr"), Prober(device="cpu")
    task = here.task(cache.cohorts, "D1", "D2")
    monkeypatch.setattr(grid, "_TOGETHER", {"cpu": 120 * 32 * 4})
    with LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None) as cluster:
        project.set({"compute.scheduler": cluster.scheduler_address})
        project.run("recency stage recipe; recency stage analyse core")
        assert project.json("results/core/metrics.json") == expected
        assert cluster.scheduler.n_tasks >= 5
        there = replace(here, scheduler=cluster.scheduler_address)
        survived = there.grid(Fatal(cache.data, str(tmp_path / "killed")), task)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(survived.scores, here.grid(cache, task).scores)
