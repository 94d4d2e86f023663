"""DVC's everyday commands, typed bare."""

from support.projects import ALWAYS_RUN, stages_in

from recency.corpus.generated import generate
from recency.plumbing.seeds import stream


def test_a_failed_experiment_says_how_to_get_back_and_dvc_add_works(project):
    before = project.json("metrics/core.json")
    output = project.run("dvc exp run -S train.lr=1e38 -S train.optimizer=sgd", ok=False)
    assert "Lower train.lr" in output and not (project.folder / "models/d1").exists()
    back = output.split("`git checkout")[1].split("`")[0]
    assert project.ran(f"git checkout{back} && dvc repro") == ["recipe"]
    assert project.json("metrics/core.json") == before

    generate(130, stream(1)).to_csv(project.folder / "data/mine.csv", index=False)
    (project.folder / "activations/.draft-killed.zarr").mkdir()
    project.run("dvc add data/mine.csv && git add -A && dvc repro recipe")
    tracked = project.run("git ls-files data | grep -v gitignore").split()
    assert tracked == ["data/mine.csv.dvc"] and not list(project.folder.glob("*/.draft-*"))


def test_an_input_among_the_outputs_is_refused_before_dvc_removes_it(project):
    generate(130, stream(1)).to_csv(project.folder / "data/corpus/people.csv", index=False)
    project.set({"data.source": "data/corpus/people.csv"})
    output = project.run("dvc repro", ok=False)
    assert "which DVC deletes" in output and stages_in(output) == ["recipe"]
    assert (project.folder / "data/corpus/people.csv").exists()


def test_a_study_of_ones_own(project):
    project.run("recency new-study mine")
    assert "mine " in project.run("recency studies")
    output = project.run(
        "dvc exp run --temp -S 'studies=[core,mine]' && recency compare --study mine"
    )
    assert stages_in(output) == ["recipe", "analyse mine", "publish mine"]
    assert "mine: probe.accuracy" in output and not (project.folder / "metrics/mine.json").exists()
    output = project.run("dvc exp run -S 'studies=[core,mine]' && recency report")
    assert "WARNING" not in output
    assert set(project.json("metrics/mine.json")["controls"]) == {"shuffled", "untrained"}
    assert "mine: Is training order already" in (project.folder / "report.html").read_text()

    path = project.folder / "src/studies/mine.py"
    text = path.read_text().replace(
        "import recency\n", "import recency\n\nfrom .part import SHARE\n"
    )
    path.write_text(text.replace("// 2]", "// SHARE]"))
    for share in (3, 1):
        (path.parent / "part.py").write_text(f"SHARE = {share}\n")
        assert project.ran() == ["recipe", "analyse mine", "publish mine"]

    # Its inputs change under a running DVC: to a cache that is new, and away from another.
    path.write_text(path.read_text().replace('"untrained": "base"', '"untrained": "d1"'))
    assert project.ran() == ["recipe", "capture d1", "analyse mine", "publish mine"]
    assert project.run("dvc status").split() == ALWAYS_RUN

    (path.parent / "part.py").write_text("SHARE = 0\n")
    line = next(n for n, text in enumerate(path.read_text().splitlines(), 1) if "// SHARE" in text)
    assert f"src/studies/mine.py, line {line}: ZeroDivisionError" in project.run(
        "dvc repro", ok=False
    )


def test_a_view_that_no_study_needs_can_be_built(project):
    assert project.run("dvc status").split() == ALWAYS_RUN
    command = "recency build d1_d2__resets"
    assert set(project.ran(command)) == {"recipe", "capture d1_d2__resets"}
    assert project.run("dvc checkout; dvc status").split() == ALWAYS_RUN
    project.set({"capture.layers": [0]})  # now the stage is known to DVC, and out of date
    assert set(project.ran(command)) == {"recipe", "capture d1_d2__resets"}


def test_stages_keep_the_users_python_path_and_do_not_import_from_the_root(project, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/lab_tools.py").write_text("")
    (project.folder / "lab_tools.py").write_text("")
    project.run("recency new-study mine; echo 'import lab_tools' >> src/studies/mine.py")
    project.set({"studies": ["mine"]})
    assert "No module named 'lab_tools'" in project.run("dvc repro recipe", False, PYTHONPATH="")
    project.run("dvc repro recipe", PYTHONPATH=str(tmp_path / "lab"))
