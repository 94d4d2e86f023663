"""A mistake in a user's study is shown with their own file, before any work."""

import shutil
import sys

import pytest
from click.testing import CliRunner
from support.projects import ROOT

from recency.cli.main import main


@pytest.fixture
def study(tmp_path, monkeypatch):
    shutil.copy(ROOT / "params.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recency.project.plan.plan", lambda graph: "")
    monkeypatch.setattr("sys.path", list(sys.path))
    assert command("new-study", "mine").exit_code == 0
    return tmp_path / "src/studies/mine.py"


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def figures(result):", "def figures(result)", "line 17: SyntaxError"),
        ("import recency", "import recenzy", "line 3: ModuleNotFoundError"),
        ('"untrained": "base"', '"other": "base"', "analyse should take (prober, trained, other)"),
        ('"d1_d2"', '"d1_d3"', "d1_d3"),
        ('"controls.shuffled", "control"', '"controls.shuffled", "contol"', "rule should be one"),
        ("STUDY =", "study =", "declares no study"),
    ],
)
def test_mistakes(study, old, new, message):
    assert command("plan", "-S", "studies=[mine]").exit_code == 0
    study.write_text(study.read_text().replace(old, new))
    result = command("plan", "-S", "studies=[mine]")
    assert result.exit_code == 1
    assert "src/studies/mine.py" in result.output and message in result.output
    assert command("plan").exit_code == 0  # a broken study that is not listed stops nothing


@pytest.mark.parametrize("name", ["mine", "Core", "d1", "train", "../x", "a__b", "no"])
def test_names_that_cannot_work_are_refused(study, name):
    before = study.read_text()
    assert command("new-study", name).exit_code == 1
    assert [path.name for path in study.parent.glob("*.py")] == ["mine.py"]
    assert study.read_text() == before
