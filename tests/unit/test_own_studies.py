"""A user's study reruns when its files change, and a mistake in it is shown before any work."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.projects import DEFAULT_PARAMS

import recency
from recency.cli.main import main
from recency.pipeline import workspace


@pytest.fixture
def study(tmp_path, monkeypatch):
    shutil.copy(DEFAULT_PARAMS, tmp_path / "params.yaml")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recency.pipeline.tasks.plan.plan", lambda graph: "")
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
        (
            "figures=figures,",
            'files=["data/x.csv"],',
            "names data/x.csv in `files`, which is missing",
        ),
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


MEASURED = """
from pathlib import Path

import recency

from .shared import SCALE

STUDY = recency.Study(
    question="Mine?",
    needs={"arrays": recency.Measurement(lambda model, seed: {}, "d1")},
    analyse=lambda prober, arrays: recency.Result({}),
    files=%s,
)
"""
MINE = {"measure__mine-arrays@d1", "mine", "publish@mine"}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def identities(listed="[core,mine]"):
    """Goes through code.json, as the recipe stage does, so that outlines are remembered."""
    graph = workspace.current_graph([f"studies={listed}"], optional=["mine"])
    needed = workspace.needed_for(graph, ["core", "mine"])
    workspace.write_project(graph, needed, [])
    return {name: stage.identity for name, stage in needed.items()}


@pytest.fixture
def measured(study):
    for name in ("src/studies/labels.csv", "data/words.txt", "lists/a/b.txt"):
        write(name, "a,b\n1,2\n")
    write("src/studies/shared.py", "SCALE = 1\n")
    write("src/studies/other.py", "from .theirs import X\nSTUDY = X\n")
    write("src/studies/theirs.py", "X = 1\n")
    study.write_text(MEASURED % '["data/words.txt", Path(__file__).parents[2] / "lists"]')
    return study


def test_a_study_and_its_measurement_follow_its_files_and_nothing_else(measured):
    edits = [
        ("src/studies/labels.csv", "a,b\r\n1,2\r\n", set()),
        ("data/words.txt", "a,b\r\n1,2\r\n", set()),
        ("src/studies/labels.csv", "a,b\n2,1\n", MINE),
        ("src/studies/prompts/new.jsonl", "{}", MINE),
        ("src/studies/run_by_path.py", "Y = 1", MINE),
        ("src/studies/shared.py", "SCALE = 2", MINE),
        ("data/words.txt", "other", MINE),
        ("lists/a/b.txt", "other", MINE),
        ("data/unnamed.txt", "other", set()),
        ("src/studies/shared.py", "SCALE = 2  # a comment", set()),
        ("src/studies/theirs.py", "X = 2", set()),
        ("src/studies/third.py", "STUDY = (", set()),
    ]
    litter = """labels.csv~ .labels.csv.swp #mine.py# ~$labels.xlsx .DS_Store __pycache__/x.pyc
        .ipynb_checkpoints/mine-checkpoint.py mine.py.orig"""
    edits += [(f"src/studies/{name}", "x", set()) for name in litter.split()]
    before = identities()
    for name, text, expected in edits:
        write(name, text)
        after = identities()
        assert {stage for stage in before if before[stage] != after[stage]} == expected, name
        before = after


def test_a_copy_of_the_project_has_the_same_identities(measured, tmp_path_factory, monkeypatch):
    before = identities()
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy") / "project"))
    Path("code.json").unlink()
    assert identities() == before


def test_a_file_that_goes_missing_stops_its_study_only_if_that_is_listed(measured):
    measured.write_text(MEASURED % '"data/words.txt"')
    identities()
    Path("data/words.txt").unlink()
    with pytest.raises(recency.RecencyError, match="mine.py: The study names data/words.txt"):
        identities()
    # Without an outline, the study's old result cannot count as current.
    assert set(workspace.current_graph(["studies=[core]"], optional=["mine"]).outlines) == {"core"}
