"""Each artefact says what it was made from, and one that the recipe would not make is an error."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from recency import RecencyError
from recency.cli.main import main
from recency.corpus import cvdb
from recency.corpus.generated import generate
from recency.pipeline import chain
from recency.pipeline.graph import Graph
from recency.pipeline.stages import base, recipe
from recency.pipeline.tasks.runs import gather
from recency.pipeline.workspace import current_graph
from recency.plumbing.files import write_json
from recency.plumbing.hashing import hash_file
from recency.plumbing.seeds import stream

# Where each artefact keeps its origin, and a stage that reads it.
HOLDERS = {
    "data/corpus": ("data/corpus/origin.json", "train d1"),
    "models/d1": ("models/d1/recency.json", "train d1_d2"),
    "models/d1_d2": ("models/d1_d2/recency.json", "measure readers d1_d2"),
    "activations/mixed.zarr": ("activations/mixed.zarr/zarr.json", "analyse core"),
    "measurements/readers__d1_d2.npz": ("measurements/readers__d1_d2.npz", "analyse core"),
    "results/core": ("results/core/origin.json", "publish core"),
}


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project


def rewrite(name, old, new):
    content = Path(name).read_bytes()
    assert old.encode() in content
    Path(name).unlink()  # DVC made it read-only
    Path(name).write_bytes(content.replace(old.encode(), new.encode()))


def refusal(stage):
    result = CliRunner().invoke(main, ["stage", *stage.split()])
    assert result.exit_code == 1
    return result.output


def test_each_artefact_names_its_identity_and_its_inputs(here):
    graph = current_graph()
    assert chain.check_results(graph, ["core"]) == []
    for stage in graph.analysis("core").upstream().values():
        if stage.name not in ("base", "people"):
            origin = chain.read_origin(stage.outs[0])
            assert origin["identity"] == here.json("code.json")["stages"][stage.name]
            assert set(origin["inputs"]) >= set(stage.deps)
            assert origin["inputs"]["data/people.jsonl"] == hash_file(Path("data/people.jsonl"))
    parent = graph.checkpoint("d1").identity
    assert f"models/d1: {parent}" in CliRunner().invoke(main, ["inspect", "models/d1_d2"]).output


def test_an_artefact_of_another_recipe_or_from_other_inputs_is_an_error(here):
    graph = current_graph()
    for path, (holder, stage) in HOLDERS.items():
        origin = chain.read_origin(Path(path))
        for true, problem in (
            (origin["identity"], "was made by another recipe"),
            (origin["inputs"]["models/base"], "was made from another models/base"),
        ):
            rewrite(holder, true, false := "x" * len(true))
            assert f"{path} {problem}" in refusal(stage)
            with pytest.raises(RecencyError, match=f"{path} {problem}"):
                chain.check_results(graph, ["core"])
            rewrite(holder, false, true)
    assert "workspace" not in gather("core", ["workspace"], False)[1]
    rewrite("data/people.jsonl", '"name":"', '"name":"A')
    assert "data/people.jsonl belongs to another recipe" in refusal("corpus")
    assert "data/corpus was made from another data/people.jsonl" in refusal("train d1")
    assert gather("core", ["workspace"], False) == ([], ["workspace"])
    rewrite("models/base", '"revision": "', '"revision": "0')
    assert "models/base belongs to another recipe" in refusal("people")


def test_what_changes_under_a_stage_fails_it_unless_it_is_long_and_has_read_it(here):
    code, step = here.json("code.json"), "src/recency/training/step.py"
    with pytest.raises(RecencyError, match="train@d1 have changed"):  # noqa: SIM117
        with chain.making(Graph.checkpoint, "d1"):
            write_json(Path("code.json"), {**code, "stages": {"train@d1": "another branch's"}})
    write_json(Path("code.json"), code)
    with pytest.raises(RecencyError, match="core have changed"):  # noqa: SIM117
        with chain.making(Graph.analysis, "core"), chain.making(Graph.checkpoint, "d1"):
            rewrite(step, "MAX_GRADIENT_NORM = 1", "MAX_GRADIENT_NORM = 2")
    assert "train@d1 have changed" in refusal("train d1")


def test_a_table_that_is_edited_in_a_run_is_an_error_and_one_that_moves_reruns_nothing(here):
    generate(130, stream(1)).to_csv("first.csv", index=False)
    here.set({"data.source": "first.csv"})
    command = "dvc repro pipeline/dvc.yaml:corpus"
    assert here.ran(command) == ["recipe", "people", "corpus"]
    here.set({"data.source": str(Path("first.csv").rename("second.csv"))})
    assert here.ran(command) == ["recipe", "people"]
    with chain.making(Graph.checkpoint, "d1"):
        generate(130, stream(2)).to_csv("second.csv", index=False)
    assert "people have changed" in refusal("people")


def test_a_checkpoint_without_an_origin_opens_and_other_libraries_are_named(here, capsys):
    record = here.json("models/d1/recency.json")
    del record["origin"]
    record["versions"] = record["versions"].replace("torch ", "torch 0.")
    Path("models/d1/recency.json").unlink()
    Path("models/d1/recency.json").write_text(json.dumps(record))
    (note,) = chain.check_results(current_graph(), ["core"])
    assert "Since models/d1 was made, torch has changed from 0." in note
    assert "transformers" not in note
    recipe.run()
    assert note in capsys.readouterr().err
    assert "torch has changed" in CliRunner().invoke(main, ["inspect", "models/d1"]).output


def test_the_people_are_fetched_before_the_weights(here, monkeypatch):
    def refuse():
        raise RecencyError("no people")

    here.set({"data.source": "cvdb"})
    recipe.run()
    monkeypatch.setattr(cvdb, "fetch", refuse)
    folder = base.base_folder
    monkeypatch.setattr(
        base, "base_folder", lambda model, weights=True: not weights and folder(model, weights)
    )
    assert "no people" in refusal("base")
