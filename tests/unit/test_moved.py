"""The import paths of release 0.2 lead to the modules that replaced them."""

from importlib import import_module

import pytest

from recency.pipeline import fingerprints
from recency.plumbing.moved import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_is_the_same_module(old):
    assert import_module(old) is import_module(MOVED[old])


def test_a_study_that_names_an_old_path_depends_on_the_moved_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src/studies").mkdir(parents=True)
    (tmp_path / "src/studies/mine.py").write_text("from recency.probes import explanations\n")
    assert "recency.studies.explanations" in fingerprints.closure(["studies.mine"])
