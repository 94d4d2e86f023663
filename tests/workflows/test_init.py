"""`recency init` beside, at and inside a git repository."""

import pytest
from support.projects import FEW_CELLS, TOY, Project, stages_in

import recency


def test_a_project_inside_a_repository_belongs_to_it(tmp_path, environment, toy_model):
    outer = Project(tmp_path, environment)
    outer.run("git init -q; recency init papers/order")
    project = Project(tmp_path / "papers/order", environment)
    assert not list(tmp_path.glob("papers/**/.git"))
    project.set({**TOY, **FEW_CELLS, "model": str(toy_model), "studies": ["d1"]})
    outer.commit()
    assert "publish d1" in project.ran()
    outer.commit()
    assert "papers/order/metrics/d1.json" in outer.run("git ls-files").split()
    assert "models/d1" not in outer.run("git ls-files")

    output = project.run("dvc exp run --temp -S probe.C=1; recency compare --study d1")
    assert stages_in(output) == ["recipe", "analyse d1", "publish d1"] and "probe.C" in output
    data = recency.open_activations("d1", repo=project.folder, rev="HEAD")
    assert data.resid[:, 0, -1].values.any()


@pytest.mark.parametrize("folder", [".", "ignored/order"])
def test_a_repositorys_root_and_a_folder_that_it_ignores(folder, tmp_path, environment):
    """DVC cannot work in an ignored folder, so that one gets a repository of its own."""
    Project(tmp_path, environment).run(
        f"git init -q; echo ignored >> .git/info/exclude; recency init {folder}"
    )
    assert "analytics = false" in (tmp_path / folder / ".dvc/config").read_text().lower()
    assert (tmp_path / folder / ".git").is_dir() and (tmp_path / folder / ".dvc/config").is_file()
