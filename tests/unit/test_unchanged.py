"""The recipe stage skips its work only while nothing that it reads or writes has changed."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.projects import ROOT

from recency.pipeline import refreshing
from recency.plumbing.errors import RecencyError
from recency.stages import recipe


@pytest.fixture
def works(tmp_path, monkeypatch):
    """In a settled project, runs the stage and says whether it did its work."""
    monkeypatch.chdir(tmp_path)
    for folder in ("pipeline", "mine/model", "src/studies", "elsewhere"):
        Path(folder).mkdir(parents=True)
    shutil.copy(ROOT / "pipeline/dvc.yaml", "pipeline")
    Path("mine/model/config.json").write_text("{}")
    Path("mine/table.csv").write_text("name\nA\n")
    Path("elsewhere/helper.py").touch()
    Path("src/linked").symlink_to("../elsewhere")
    params = (ROOT / "params.yaml").read_text().replace("model: pythia-14m", "model: mine/model")
    Path("params.yaml").write_text(params.replace("source: null", "source: mine/table.csv", 1))
    calls, refresh = [], refreshing.refresh
    monkeypatch.setattr(refreshing, "refresh", lambda also: calls.append(also) or refresh(also))

    def run():
        calls.clear()
        recipe.run()
        return bool(calls)

    assert [run(), run(), run()] == [True, True, False]
    return run


@pytest.mark.parametrize(
    "change",
    [
        "echo >> params.yaml",
        "touch src/studies/helper.py",
        "echo >> elsewhere/helper.py",
        "touch mine/model/model.safetensors",
        "cp -p mine/table.csv was; printf 'name\\nB\\n' > mine/table.csv; touch -r was mine/*",
        "echo 'stages: {}' > pipeline/dvc.lock",
        "rm pipeline/dvc.yaml",
        "rm recipe.json",
        "rm code.json",
        "echo '{' > .scratch/unchanged.json",
    ],
)
def test_a_change_is_noticed(works, change):
    subprocess.run(["sh", "-ec", change], check=True)
    assert works()


def test_so_is_a_request_to_build_more_and_its_end(works, monkeypatch):
    monkeypatch.setenv(recipe.ALSO, "base")
    assert works()
    monkeypatch.delenv(recipe.ALSO)
    assert works()


def test_an_output_that_now_leads_to_an_input_is_refused_every_time(works):
    Path("results").symlink_to("mine")
    for _ in range(2):
        with pytest.raises(RecencyError, match="which DVC deletes"):
            works()
