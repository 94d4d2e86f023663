import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML
from support import toys
from support.projects import ROOT

from recency.cli.main import main
from recency.errors import RecencyError
from recency.recipe import fingerprints
from recency.recipe.catalogue import MEASURED, STUDIES, stamp
from recency.recipe.resolve import read_params, resolve


def recipe(*overrides, earlier=None):
    return resolve(read_params(ROOT / "params.yaml", overrides), earlier)


@pytest.mark.parametrize(
    "model", ["qwen2.5-0.5b", "qwen2.5-1.5b", "Qwen/Qwen2.5-3B", "LLAMA-3.2-1b"]
)
def test_the_large_presets_are_the_papers_recipe(model):
    found = recipe(f"model={model}")
    data, train = found.data, found.train
    assert (data.source, data.entities, data.aliases, data.alias_tokens) == (
        "cvdb",
        16_000,
        "letters",
        3,
    )
    assert (train.optimizer, train.lr, train.batch_size, train.softmax) == (
        "adafactor",
        5e-5,
        128,
        "full",
    )
    assert (train.embedding_lr_scale, found.probe.C, found.probe.features) == (1, 0.1, "raw")
    assert [found.checkpoints[name].epochs for name in ("d1", "d1_d2_washed")] == [5, 30]
    assert len(found.base.revision) == 40


def test_lora_the_natural_variant_and_overrides():
    train = recipe("model=llama-3.1-8b-lora").train
    assert (train.method, train.lr, train.lora.rank, train.lora.alpha) == ("lora", 2e-4, 128, 128)
    assert recipe("model=llama-3.1-8b-lora", "train.lr=1e-05").train.lr == 1e-5
    assert recipe("data.aliases=Phrases").data.alias_tokens == 5
    assert recipe("train.lora.rank=2").train.lora.alpha == recipe().train.lora.alpha


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.learning_rate=null", "unknown key train.learning_rate"),
        ("probe.c=1", "Did you mean C"),
        ("checkpoints.d1.epoch=3", "checkpoints.d1.epoch. Did you mean epochs"),
        ("train.lr=-1", "train.lr: should be greater than 0"),
        ("train.lr=.nan", "train.lr"),
        ("train.lr=0,001", "train.lr"),
        ("train.epochs=true", "train.epochs: should be a number"),
        ("train=3", "train"),
        ("data.entities=2000000", "data.entities"),
        ("data.source=nowhere.csv", "data.source"),
        ("data.questions.team=Who?", "data.questions.team"),
        ("studies=[cor]", "no study 'cor'"),
        ("model=gpt-99", "not a preset"),
        ("checkpoints.d1.parent=d1_d2", "its own ancestor"),
        ("checkpoints.d1.parent=d0", "no checkpoint 'd0'"),
        ("checkpoints.d1.cohorts=[3]", "checkpoints.d1: cohorts"),
        ("checkpoints.d1.partition=3", "partition differs"),
        ("checkpoints.d1_d2_washed.track=false", "track: true"),
        ("compute.sharding=fsdp", "Adafactor"),
    ],
)
def test_mistakes_are_refused_by_name(override, message):
    with pytest.raises(RecencyError, match=message):
        recipe(override)


def test_a_gated_or_unknown_model_says_what_to_do(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("401 Client Error")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(RecencyError, match="(?s)401.*hf auth login"):
        recipe("model=someone/gated")


def test_clearing_a_revision_does_not_keep_its_pin(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *a, revision: f"{revision}/c")
    early = recipe("model=someone/model", "revision=step1000")
    assert early.base.revision == "step1000"
    assert recipe("model=someone/model", earlier=early.model_dump()).base != early.base


def test_a_folder_is_pinned_by_content_and_the_pin_outlives_it(tmp_path, tokenizer):
    setting = f"model={toys.save_model(tmp_path / 'm', tokenizer=tokenizer)}"
    first = recipe(setting)
    assert (first.train.lr, first.train.softmax, first.data.entities) == (5e-5, "full", 16_000)
    toys.save_model(tmp_path / "m", seed=1, tokenizer=tokenizer)
    assert recipe(setting, earlier=first.model_dump()).base != first.base
    shutil.rmtree(tmp_path / "m")
    assert recipe(setting, earlier=first.model_dump()).base == first.base


def test_a_stamp_follows_just_what_its_study_depends_on():
    def changed(override):
        other, usual = recipe(override), recipe()
        return {name for name in STUDIES if stamp(other, name) != stamp(usual, name)}

    assert changed("probe.C=2") == set(STUDIES)
    assert changed("mixed_epochs=2") == {"washout", "datapoints"}
    assert changed("vision.width=4") == {"vision"}
    assert changed("compute.micro_batch=4") == changed("studies=[origin]") == set()


def test_the_pipeline_and_the_catalogue_agree():
    stages = YAML(typ="safe").load(ROOT / "pipeline/dvc.yaml")["stages"]
    for name, study in STUDIES.items():
        wanted = [f"activations/{cache}.zarr" for cache in study.caches]
        wanted += [f"measurements/{part}.npz" for part in study.measurements]
        assert sorted(stages[name]["deps"]) == sorted(wanted)
        assert stages[name]["params"][0] == {"code.json": [f"analyse.{name}"]}
    assert {k: tuple(v.values()) for k, v in stages["measure"]["foreach"].items()} == MEASURED


def test_each_stage_depends_on_the_source_that_it_imports_and_no_figure():
    """Really imports each stage, in a process of its own; analysis goes first, without a model."""
    modules = dict(sorted(fingerprints.stage_modules().items()))
    script = """
import importlib, json, sys
loaded = {}
for key, modules in json.loads(sys.argv[1]).items():
    for name in [name for name in sys.modules if name.startswith("recency")]:
        del sys.modules[name]
    for name in modules:
        importlib.import_module(name)
    assert not key.startswith("analyse") or "transformers" not in sys.modules, key
    loaded[key] = [m.__file__ for name, m in sys.modules.items() if name.startswith("recency.")]
print(json.dumps(loaded))
"""
    loaded = json.loads(
        subprocess.check_output([sys.executable, "-c", script, json.dumps(modules)])
    )
    for key, files in loaded.items():
        declared = {str(path) for path in fingerprints.sources(*modules[key])}
        assert {file for file in files if not file.endswith("__init__.py")} <= declared, key
        on_demand = ("lora.py", "__init__.py")
        assert {file for file in declared if not file.endswith(on_demand)} <= set(files), key
        assert key == "publish" or not any("/report/" in file for file in declared), key


def test_help_imports_nothing_heavy():
    script = (
        "import sys, recency.cli.main; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_plan_needs_no_model(tmp_path, monkeypatch):
    shutil.copy(ROOT / "params.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    output = CliRunner().invoke(main, ["plan", "-S", "model=llama-3.2-1b"]).output
    rows = {line.split()[0]: line.split() for line in reversed(output.splitlines()) if line}
    assert rows["d1"][-3:] == ["1250", "4.9", "GB"] and rows["base"][-2:] == ["16.8", "GB"]
    assert "mixed" in rows and "six_d1" not in rows and "Memory to train" in output
