"""An upgrade names what an earlier release got wrong with this project's inputs, and no more."""

import hashlib
import shutil
from pathlib import Path

import pytest
import transformers
from support.projects import DEFAULT_PARAMS, ROOT, graph

from recency.corpus.generated import generate
from recency.pipeline import layout
from recency.pipeline.recipe.resolve import read_params
from recency.pipeline.stages import people, recipe
from recency.pipeline.upgrade.adoption import Built
from recency.pipeline.upgrade.defects import find_faults
from recency.plumbing.files import write_json
from recency.plumbing.seeds import stream

STORED = ROOT / "tests/stored/v1"
_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 2048}
_SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(STORED / "corpus", tmp_path / layout.CORPUS)
    monkeypatch.chdir(tmp_path)


def faults(made, first=True, md5="", **records):
    """For the stages up to d1's cache. `records` has a manifest for some kinds of stage."""
    stages, doubts = made.cache("d1").upstream(), []
    built = {n: Built(s, md5, records.get(s.kind, {}), first) for n, s in stages.items()}
    return find_faults(made.recipe, built, {}, doubts), " ".join(doubts)


@pytest.mark.parametrize(("kind", "wrong"), [("llama", set()), ("phi", {"train@d1", "capture@d1"})])
def test_what_release_1_made_of_an_architecture_in_doubt_is_rebuilt(kind, wrong, tokenizer):
    config = transformers.AutoConfig.for_model(kind, **_SIZES)
    transformers.set_seed(0)
    for part in (transformers.AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained("model")
    made = graph("model=model", "train.precision=float32")
    named, doubts = faults(made)
    assert set(named) == wrong and not doubts
    assert faults(made, first=False) == ({}, "")


def test_a_table_is_judged_by_reading_it_again():
    generate(3600, stream(1)).to_csv("table.csv", index=False)
    write_json(layout.PARAMS, read_params(DEFAULT_PARAMS, ["data.source=table.csv"]))
    recipe.run()
    people.run()
    made = graph("data.source=table.csv", "train.precision=float32")
    assert faults(made, md5=hashlib.md5(layout.PEOPLE.read_bytes()).hexdigest()) == ({}, "")
    assert set(faults(made, md5="of other people")[0]) == {"people"}
    Path("table.csv").unlink()
    named, doubts = faults(made)
    assert not named and "table.csv is not here" in doubts


def manifest(made, **changes):
    values, row = made.recipe.model_dump(), made.recipe.checkpoints["d1"].model_dump()
    history = [{"name": "d1", "steps": 1, **row}]
    usual = {"seed": 0, "train": values["train"], "history": history, "weights": "w"}
    return {**usual, "versions": "recency 0.2.0, torch 2.13.0+cpu, transformers 5.17", **changes}


def test_outputs_whose_manifests_contradict_the_lock():
    made = graph()
    assert faults(made, train=manifest(made), capture={"weights_hash": "w"}) == ({}, "")
    assert set(faults(made, train=manifest(made), capture={"weights_hash": "x"})[0]) == {
        "capture@d1"
    }
    for other in (manifest(made, seed=1), manifest(graph("train.lr=1"))):
        assert set(faults(made, train=other)[0]) == {"train@d1"}


@pytest.mark.parametrize(
    ("precision", "torch", "named"),
    [("auto", "2.13.0", True), ("auto", "2.13.0+cpu", False), ("float32", "2.13.0+cu130", False)],
)
def test_checkpoints_that_a_gpu_may_have_trained_are_redone(precision, torch, named):
    made = graph(f"train.precision={precision}")
    record = manifest(made, versions=f"recency 0.2.0, torch {torch}")
    assert set(faults(made, train=record)[0]) == ({"train@d1"} if named else set())
    assert not faults(made, train={**record, "precision": "bf16"})[0]  # release 0.3 trained it
