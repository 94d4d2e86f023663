"""What earlier releases stored must keep opening. Add a folder for a new format; never edit one."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import recency
from recency.activations.cache import Cache, Cell
from recency.corpus.store import load_corpus
from recency.pipeline.tasks.inspection import describe, verify

V1 = Path(__file__).parents[1] / "stored/v1"


@pytest.mark.parametrize("name", ["corpus", "checkpoint", "cache.zarr", "probe"])
def test_version_1_is_whole(name):
    assert "is whole" in verify(V1 / name) and "format_version: 1" in describe(V1 / name)


def test_version_1_corpus():
    corpus = load_corpus(V1 / "corpus")
    assert (corpus.aliases([0, 1]), corpus.cohorts(2)[:2].tolist()) == (["pjale", "atbct"], [1, 1])
    assert len(corpus.trained()) == 240 and corpus.samples["answer"][0] == "US"


def test_version_1_cache():
    cache = Cache.open(V1 / "cache.zarr")
    expected = pytest.approx([-0.12335, 0.1938, -0.06198], abs=1e-4)
    assert cache.column(Cell(0, cache.tokens[0]))[0, :3].tolist() == expected
    assert xr.open_zarr(V1 / "cache.zarr").resid.values[0, 0, 0, :3].tolist() == expected
    assert cache.values("alias")[:2].tolist() == ["pjale", "atbct"]


def test_a_chunk_missing_from_a_released_cache_is_damage(tmp_path):
    path = shutil.copytree(V1 / "cache.zarr", tmp_path / "cache.zarr")
    (path / "resid/c/0/0/0/0").unlink()
    with pytest.raises(recency.RecencyError, match="resid/c/0/0/0/0 is missing"):
        verify(path)


def test_version_1_probe_on_its_checkpoint():
    row = recency.date(V1 / "probe", V1 / "checkpoint", ["old 77"]).iloc[0]
    assert [row["score"], row["p_1"]] == pytest.approx([-1.2895, 0.9546], abs=5e-3)
