"""The commands of docs/experiments.md."""

import json
import re

import pandas as pd
import pytest
from scipy import stats
from support import browser
from support.projects import FEW_CELLS, recipe_from_docs, stages_in

import recency
from recency.corpus.generated import generate
from recency.plumbing.seeds import stream


def docs(heading):
    return recipe_from_docs("experiments.md", heading)


def test_changing_one_thing_and_reading_the_diffs(project):
    planned = project.run(docs("See the cost first").replace("qwen2.5-1.5b", "pythia-14m"))
    assert "six_d6" in planned and "Time on this cpu" in planned
    before = project.json("metrics/summary/core.json")
    output = project.run(docs("Change one thing"))
    after = project.json("metrics/summary/core.json")
    assert stages_in(output) == ["recipe", "analyse core", "publish core"]
    assert ["recipe.json", "probe.C", "0.1", "1.0"] in [
        line.split() for line in output.splitlines()
    ]
    rows = [line.split()[1] for line in output.splitlines() if line.startswith("metrics/")]
    # Which figures of a toy run change depends on rounding, and DVC lists just those.
    assert rows and sorted(rows) == sorted(key for key in after if after[key] != before[key])
    assert "accuracy" in after and len(after) <= 12 and "failed" not in output
    assert not any("." in key for key in after)
    page = (project.folder / "dvc_plots/index.html").read_text()
    assert "validation_loss" in page and "token_text" in page


def test_rerunning_a_recipe_gives_an_empty_metrics_diff(project):
    assert "train d1" in project.ran("dvc repro --force --no-run-cache")
    assert json.loads(project.run("dvc metrics diff --json")) == {}


def test_stages_side_by_side_each_run_once_and_give_the_same_files(fresh, built):
    output = fresh.run("dvc exp run -S compute.jobs=2", OMP_NUM_THREADS="2")
    assert sorted(stages_in(output)) == sorted(stages_in(built.output))
    # The lanes train, so DVC finds that done. Which of two lanes starts first is left to chance.
    by_dvc_itself = "Running stage 'pipeline/dvc.yaml:train@"
    assert by_dvc_itself in built.output and by_dvc_itself not in output
    for name in ("metrics/core.json", "models/d1_d2/recency.json"):
        assert fresh.json(name) == built.json(name)
    assert fresh.ran(OMP_NUM_THREADS="2") == ["recipe"]
    assert len(fresh.run("dvc status").splitlines()) <= 5


def test_one_queued_run_is_compared_with_the_commit(project):
    project.run("dvc exp run --queue -S probe.C=1 && dvc exp run --run-all")
    project.run("recency compare --x probe.C")
    runs = pd.read_csv(project.folder / "comparison/seeds.csv")
    assert runs["probe.C"].tolist() == [0.1, 1]
    assert runs["probe.accuracy"][0] == project.json("metrics/core.json")["probe"]["accuracy"]
    assert r"\toprule" in (project.folder / "comparison/comparison.tex").read_text()


@pytest.mark.long
def test_a_queued_sweep_runs_its_own_code_and_is_compared(fresh, tmp_path):
    generate(130, stream(1)).to_csv(tmp_path / "outside.csv", index=False)
    fresh.set({**FEW_CELLS, "data.source": "../outside.csv", "studies": ["d1"]})
    fresh.commit()
    queue, *rest = docs("Sweep seeds and settings").splitlines()
    fresh.run(queue)
    fresh.run("echo 'raise SystemExit(1)' >> src/recency/pipeline/stages/train.py")
    output = fresh.run("\n".join(rest) + " --study d1")
    assert "Left out, with no d1 result of their own: workspace, HEAD" in output

    names = fresh.run("dvc exp list --name-only").split()
    runs = []
    for name in names:
        sha = fresh.run(f"git for-each-ref --format='%(objectname)' 'refs/exps/*/*/{name}'").strip()
        recipe, metrics = (
            json.loads(fresh.run(f"git show {sha}:{f}")) for f in ("recipe.json", "metrics/d1.json")
        )
        runs.append((recipe["train"]["lr"], metrics["probe"]["accuracy"]))
    table = pd.read_csv(fresh.folder / "comparison/comparison.csv").set_index("train.lr")
    assert list(table.columns) == ["seeds", "mean", "ci_low", "ci_high"] and len(runs) == 4
    for lr, row in table.iterrows():
        values = [accuracy for rate, accuracy in runs if rate == lr]
        half = stats.t.ppf(0.975, 1) * stats.sem(values)
        assert [row["mean"], row["ci_high"]] == pytest.approx(
            [sum(values) / 2, min(sum(values) / 2 + half, 1)], abs=1e-4
        )
    fresh.run("recency compare --study d1", TOY_DRAWS="pdf")
    assert (fresh.folder / "comparison/comparison.pdf").read_bytes().startswith(b"%PDF")
    assert (
        recency.open_activations("d1", repo=fresh.folder, rev=names[0]).resid[:, 0, -1].values.any()
    )

    fresh.run("git checkout src")
    fresh.run("dvc exp run --queue -S seed=9 -n later")
    fresh.folder = fresh.folder.rename(tmp_path / "café")
    said = fresh.run("recency seeds 4 --jobs 2 -S train.lr=1e-3")  # two of them have run
    assert "over 4 seeds" in said and re.search(r"Controls: \d+ of 12 passed", said)
    assert re.search(r"not applicable +Training order", said)  # d1 sets D1 against unseen entities
    assert len(fresh.run("dvc exp list --name-only").split()) == 6
    assert re.search(r"later .* Queued", fresh.run("dvc queue status"))
    assert "means over 4 seeds" in (fresh.folder / "report.html").read_text()
    assert "no experiment or revision 'nope'" in fresh.run("recency compare nope", ok=False)
    with browser.opened(fresh.folder / "report.html") as page:
        chart = browser.view(page, "estimates").locator(".chart")
        drawn = browser.drawn(chart, "accuracy")
        assert browser.drawn(chart, "run")[:4] == [1, 2, 3, 4]
        assert {accuracy for rate, accuracy in runs if rate == 1e-3} <= set(drawn[:4])


def test_a_temporary_run_leaves_the_workspace_alone(project):
    before = project.json("metrics/core.json")
    project.run("dvc exp run --temp -S probe.kind=difference_of_means")
    assert project.json("metrics/core.json") == before
    assert "difference_of_means" in project.run("recency compare")
