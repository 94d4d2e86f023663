"""The committed caches give the shipped figure, from the command line and in the notebook."""

import json
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from support.projects import ROOT, Project

from recency.plumbing.files import read_json

CACHES = ROOT / "examples/headline"
# Another CPU's rounding may move one or two of the 2,400 entities across the probe's boundary.
ROUNDING = 0.001


@pytest.fixture
def shipped():
    return read_json(ROOT / "metrics/reference/learned-cpu/seed0/core.json")["fixed_cell"]


def test_probing_the_committed_caches_gives_the_shipped_figure(shipped, environment, tmp_path):
    def probed(name):
        path = CACHES / f"{name}.zarr"
        command = f"recency verify {path} >/dev/null && recency probe {path}"
        return json.loads(Project(tmp_path, environment).run(command))["fixed_cell"]

    assert probed("d1_d2") == pytest.approx(shipped, abs=ROUNDING)
    assert probed("mixed")["accuracy"] == pytest.approx(0.5, abs=0.03)


def test_the_committed_caches_are_small():
    assert sum(path.stat().st_size for path in CACHES.rglob("*") if path.is_file()) <= 8e6


def test_the_notebook_needs_no_run(shipped, environment, toy_model, tmp_path, monkeypatch):
    folder = tmp_path / "examples"
    shutil.copytree(CACHES, folder / "headline")
    (folder / "EleutherAI").mkdir()
    (folder / "EleutherAI/pythia-14m").symlink_to(toy_model)
    notebook = nbformat.read(ROOT / "examples/walkthrough.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("float(probed.accuracy)"))
    monkeypatch.setattr("os.environ", {**environment, "IPYTHONDIR": str(tmp_path)})
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()

    shown = [
        out.data for cell in notebook.cells for out in cell.get("outputs", []) if "data" in out
    ]
    assert float(shown[-1]["text/plain"]) == pytest.approx(shipped["accuracy"], abs=ROUNDING)
    pages = " ".join(data.get("text/html", "") for data in shown)
    assert "A probe of D1 against D2" in pages and "Is this the model&#x27;s log?" in pages
    assert sum("image/png" in data for data in shown) == 2
