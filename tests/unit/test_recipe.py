import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner
from support import toys
from support.projects import DEFAULT_PARAMS, graph, recipe

from recency.cli.main import main
from recency.corpus.templates import PROMPTS
from recency.models.memory import fitting_batch
from recency.pipeline.recipe.changes import preset_changes
from recency.pipeline.recipe.defaults import default_params
from recency.pipeline.recipe.resolve import read_params
from recency.pipeline.tasks.pace import Pace
from recency.plumbing.errors import RecencyError
from recency.settings.footprint import training_memory
from recency.settings.presets import find_preset
from recency.settings.prompts import MORE_PROMPTS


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
        ("capture.layers=[999]", "capture.layers: There is no layer 999"),
        ("preset=pithia", "preset: 'pithia' is not"),
        ("compute.sharding=fsdp", "compute.processes"),
        ("compute.sharding=deepspeed", "Use fsdp"),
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


def test_a_hub_id_stays_at_its_first_commit_until_another_is_asked_for(monkeypatch):
    commits = iter("abcd")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *a, **k: f"{next(commits)}/c")
    earlier, found = None, []
    for settings in (["a/b"], ["a/b"], ["a/other"], ["a/b"], *[["a/b", "revision=main"]] * 2):
        earlier = recipe(f"model={settings[0]}", *settings[1:], earlier=earlier).model_dump()
        found.append(earlier["base"]["revision"])
    assert found == list("aabacc")


def test_a_presets_recipe_can_be_kept_with_another_model():
    kept, usual = recipe("model=smollm2-135m", "preset=pythia-14m"), recipe()
    assert (kept.train, kept.data, kept.probe) == (usual.train, usual.data, usual.probe)
    assert kept.base.source == "HuggingFaceTB/SmolLM2-135M"
    assert recipe("preset=paper").train.lr == 5e-5
    params = read_params(DEFAULT_PARAMS, ["model=qwen2.5-0.5b", "train.epochs=3"])
    other = recipe("model=qwen2.5-0.5b", "train.epochs=3")
    said = preset_changes(params, usual.model_dump(), other)
    assert "train.lr: 0.0005 -> 5e-05" in said and "-S preset=pythia-14m" in said
    assert "train.epochs" not in said and preset_changes(params, other.model_dump(), other) == ""


@pytest.mark.parametrize("prompt", [*PROMPTS, *MORE_PROMPTS])
def test_every_named_prompt_is_accepted(prompt):
    assert recipe(f"capture.prompt={prompt}").capture.prompt == prompt


@pytest.mark.parametrize(
    ("key", "path", "links"),
    [
        ("model", "models/base", {}),
        ("model", "./models/d1_d2/", {}),
        ("model", "models", {}),
        ("model", ".", {}),
        ("data.source", "data/corpus/people.csv", {}),
        ("data.source", "data/people.jsonl", {}),
        ("data.source", "mine/../results/core/t.csv", {}),
        ("vision.source", "figures/photos", {}),
        ("model", "link", {"link": "models/base"}),
        ("data.source", "link/t.csv", {"link": "data/corpus"}),
        ("model", "link", {"link": "models/d1", "models/d1": "mine"}),  # through an output
        ("model", "mine", {"models/base": "mine"}),
        ("model", "mine", {"mine/model.safetensors": "models/d1/model.safetensors"}),
        ("data.source", "mine/corpus/t.csv", {"data": "mine"}),
    ],
)
def test_an_input_that_dvc_would_delete_is_refused(key, path, links, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("mine", "models"):
        (tmp_path / folder).mkdir()
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    with pytest.raises(RecencyError, match=f"{key}: .* which DVC deletes"):
        recipe(f"{key}={path}")


def test_inputs_beside_the_outputs_are_accepted(tmp_path, monkeypatch, tokenizer):
    monkeypatch.chdir(tmp_path)
    toys.save_model(tmp_path / "models/mine", tokenizer=tokenizer)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mine.csv").write_text("name\n")
    assert recipe("model=models/mine", "data.source=data/mine.csv").data.sha256
    with pytest.raises(RecencyError, match="capture.layers: There is no layer 3"):
        recipe("model=models/mine", "capture.layers=[3]")


def test_a_historys_twin_has_the_same_exposures_and_reuses_rows():
    again = "checkpoints.again={parent: three_d3, partition: 3, cohorts: [1], epochs: 4}"
    found = graph(again, "studies=[again,d1_d2,d1,d1_d2_asked,facts_late]").recipe
    twins = [found.twins[name] for name in found.studies]
    assert twins == ["again_mixed", "mixed", "d1", "mixed_asked", "facts_late_mixed"]
    row = found.checkpoints["again_mixed"]
    assert {c: row.epochs * part.repeats for part in row.mixture for c in part.cohorts} == {
        1: 6,
        2: 2,
        3: 2,
    }
    assert (row.parent, row.order) == ("base", "shuffled")


def test_help_imports_nothing_heavy():
    script = (
        "import sys, recency.cli.main; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_plan_needs_no_model(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "recency.pipeline.tasks.plan.measure_pace", lambda *_: Pace(1e-4, 1e-5, 0.01, 0.1)
    )
    shutil.copy(DEFAULT_PARAMS, tmp_path / "params.yaml")
    monkeypatch.chdir(tmp_path)
    output = CliRunner().invoke(main, ["plan", "-S", "model=llama-3.2-1b"]).output
    rows = {line.split()[0]: line.split() for line in reversed(output.splitlines()) if line}
    assert rows["d1"][-3:] == ["1250", "5.0", "GB"] and rows["base"][-2:] == ["8.7", "GB"]
    assert "mixed" in rows and "six_d1" not in rows and "Memory to train" in output

    few = ["plan", "--json", "-S", "model=qwen2.5-1.5b", "-S", "capture.layers=few"]
    planned = json.loads(CliRunner().invoke(main, few).output)
    assert planned["disk_bytes"] < planned["peak_disk_bytes"] < 40e9 and planned["seconds"] > 0


def test_a_cpus_micro_batch_fits_its_memory(monkeypatch):
    large, cpu = recipe("model=qwen2.5-0.5b"), torch.device("cpu")
    shape, sizes = find_preset("qwen2.5-0.5b").shape, []
    for free in (100e9, 8e9, 1e9):
        found = SimpleNamespace(total=free, available=free)
        monkeypatch.setattr("psutil.virtual_memory", lambda found=found: found)
        sizes.append(fitting_batch(shape, large, cpu))
    assert sizes[0] is None and 1 < sizes[1] < 128 and sizes[2] == 1
    assert training_memory(shape, large.train, large.data, sizes[1], False) < 8e9


@pytest.mark.parametrize(
    "studies", ["[a, b] # note", "[a]", "\n- a\n- b", "# note\n\n- a\n- b", "\n  - a # note\n  - b"]
)
def test_an_edited_template_still_gives_the_default_params(studies, tmp_path, monkeypatch):
    edited = re.sub(r"(?m)^studies:.*", f"studies: {studies}", DEFAULT_PARAMS.read_text())
    edited = edited.replace("  lr: null", "  lr: 0.1") + "  d1__who:\n    checkpoint: d1\n"
    (path := tmp_path / "params.yaml").write_text(edited)
    monkeypatch.setattr("recency.pipeline.layout.template", lambda: tmp_path)
    path.write_text(default_params())
    assert read_params(path) == read_params(DEFAULT_PARAMS)
