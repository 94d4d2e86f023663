"""A whole `dvc repro` on a random-weight Qwen2 folder, and what reruns after each change."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
import xarray as xr
from peft import PeftModel
from safetensors.torch import load_file
from support import environments, toys
from support.projects import DEFAULT_PARAMS, FEW_CELLS, ROOT, recipe_from_docs, stages_in

import recency
from recency.corpus.generated import generate
from recency.plumbing.seeds import stream
from recency.settings.presets import find_preset


def test_the_core_study_keeps_its_contracts(built):
    trained = sorted(stage for stage in stages_in(built.output) if stage.startswith("train"))
    assert trained == ["train d1", "train d1_d2", "train mixed"]
    assert "Training order:" in built.output and "Controls: " in built.output
    assert "core: probe.accuracy" in built.compared
    for work in ("Training d1", "Capturing mixed", "Measuring readers of d1_d2"):
        assert re.search(f"^{work} on .*CPU.*, in float32", built.output, re.M | re.I)

    metrics = built.json("metrics/core.json")
    assert set(metrics["probe"]) == {"accuracy", "ci_low", "ci_high", "layer", "token"}
    assert set(metrics["controls"]) == {"mixed", "shuffled", "untrained"}
    scores = pd.read_csv(built.folder / "results/core/scores.csv")
    right = (scores["score"] > 0) == (scores["cohort"] == "D2")
    assert len(scores) == 120 and right.mean() == pytest.approx(
        metrics["probe"]["accuracy"], abs=1e-4
    )

    assert 0.9 < metrics["token_ceiling"] <= 1 and set(metrics["readers"]) >= {"both"}
    saved = pd.read_csv(built.folder / "results/core/direction.csv")
    data = recency.open_activations("d1_d2", built.folder)
    column = data.resid.sel(layer=saved["layer"][0], token=saved["token"][0]).values
    assert (
        (column @ saved["weight"] + saved["bias"][0] > 0) == (data.cohort == "D2")
    ).mean() > 0.55

    curves = pd.read_csv(built.folder / "curves/d1.csv").set_index(["measure", "cohort", "epoch"])
    assert curves.value["train_loss", "D1", 2] < curves.value["train_loss", "D1", 0] - 0.5
    assert curves.value["train_loss", "D1", 2] < curves.value["train_loss", "D2", 2]
    assert set(curves.index.levels[0]) == {"train_loss", "validation_loss", "recall"}


@torch.no_grad()
def test_plain_libraries_reproduce_the_cache_from_the_checkpoint(built, toy_model):
    data = xr.open_zarr(built.folder / "activations/d1_d2.zarr")
    assert {"format_version", "prompt", "model", "revision", "weights_hash"} <= set(data.attrs)
    assert (
        data.last_step[data.cohort.values == "D1"].max()
        < data.last_step[data.cohort.values == "D2"].min()
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(built.folder / "models/d1_d2")
    base = transformers.AutoModelForCausalLM.from_pretrained(toy_model)
    embeddings = model.get_input_embeddings().weight
    assert embeddings is model.lm_head.weight and embeddings.shape == base.lm_head.weight.shape
    assert not torch.equal(embeddings, base.lm_head.weight)

    tokenizer = transformers.AutoTokenizer.from_pretrained(built.folder / "models/d1_d2")
    prompt = tokenizer(data.prompt.format(alias=data.alias.values[7]), return_tensors="pt")
    for name in ("d1_d2", "d1_d2__embeddings_reset"):
        stored = xr.open_zarr(built.folder / f"activations/{name}.zarr").resid[7, 1].values
        states = model(prompt.input_ids, output_hidden_states=True).hidden_states[2][0]
        torch.testing.assert_close(torch.tensor(stored).float(), states, atol=2e-3, rtol=2e-3)
        embeddings.copy_(base.lm_head.weight)


def test_what_reruns(fresh, tokenizer):
    hub = Path(fresh.environment["HF_HUB_CACHE"]) / "models--EleutherAI--pythia-14m/snapshots"
    toys.save_model(hub / find_preset("pythia-14m").revision, "gpt_neox", tokenizer=tokenizer)
    fresh.set({**FEW_CELLS, "model": "pythia-14m", "studies": ["d1"]})
    assert "train d1" in fresh.ran()
    assert fresh.ran() == ["recipe"]
    fresh.set({"probe.C": 1})
    assert fresh.ran() == ["recipe", "analyse d1", "publish d1"]
    fresh.set({"compute.micro_batch": 7, "mixed_epochs": None})
    fresh.run("echo '# edited' >> src/recency/training/step.py")
    fresh.run("sed -i 's/$/\\r/' params.yaml src/recency/*/*.py")
    assert fresh.ran() == ["recipe"]
    fresh.run("echo 'EDITED = 1' >> src/recency/figures/standard.py")
    assert not {"train d1", "capture d1"} & set(ran := fresh.ran()) and "publish d1" in ran

    fresh.run("recency report; mv report.html before.html")
    fresh.run(
        "sed -i 's/^MAX_GRADIENT_NORM = 1/MAX_GRADIENT_NORM = 0/' src/recency/training/step.py"
    )
    assert "current recipe: 0" in fresh.run("recency report")
    assert "has a current result" in fresh.run("recency compare --study d1", ok=False)
    assert "<img alt" in (fresh.folder / "before.html").read_text()


def test_new_weights_behind_the_same_path_and_an_edited_table_are_noticed(fresh, tokenizer):
    toys.save_model(fresh.folder / "m", tokenizer=tokenizer)
    generate(130, stream(1)).to_csv(fresh.folder / "t.csv", index=False)
    fresh.set({**FEW_CELLS, "model": "m", "data.source": "t.csv"})
    command = "recency build base"
    fresh.run(command)
    assert set(fresh.ran(command)) == {"recipe"}
    first = xr.open_zarr(fresh.folder / "activations/base.zarr").load()
    toys.save_model(fresh.folder / "m", seed=1, tokenizer=tokenizer)
    assert "capture base" in fresh.ran(command)
    second = xr.open_zarr(fresh.folder / "activations/base.zarr")
    assert first.weights_hash != second.weights_hash and not first.resid.equals(second.resid)
    generate(130, stream(2)).to_csv(fresh.folder / "t.csv", index=False)
    assert {"people", "corpus"} <= set(fresh.ran(command))


def test_a_paper_preset_resolves_offline(fresh):
    (fresh.folder / "params.yaml").write_text(DEFAULT_PARAMS.read_text())
    said = fresh.run("dvc exp run -S model=qwen2.5-1.5b -S train.lr=1e-5 recipe")
    assert "data.entities: 3600 -> 16000" in said
    recipe = fresh.json("recipe.json")
    assert (recipe["base"]["source"], recipe["train"]["lr"]) == ("Qwen/Qwen2.5-1.5B", 1e-5)
    assert "hf auth login" in fresh.run("recency stage base", ok=False)


def test_a_model_too_large_for_memory_is_refused_before_the_data(fresh, toy_model):
    config = json.loads((toy_model / "config.json").read_text())
    (fresh.folder / "huge").mkdir()
    (fresh.folder / "huge/config.json").write_text(
        json.dumps({**config, "intermediate_size": 2**33})
    )
    fresh.set({"model": "huge"})
    output = fresh.run("dvc repro", ok=False)
    assert "train.method=lora" in output and stages_in(output) == ["recipe"]


def test_one_adapter_keeps_learning_on_natural_data_from_bf16_weights(fresh, tmp_path, tokenizer):
    base = toys.save_model(tmp_path / "llama", "llama", tokenizer=tokenizer, dtype=torch.bfloat16)
    fresh.set({"model": str(base), "train.method": "lora", "train.lora.rank": 4, "train.lr": 5e-5})
    fresh.set({"data.aliases": "phrases", "data.templates": "varied", "studies": ["washout"]})
    fresh.set({"capture.prompt": "refer"})  # with tokens that the corpus softmax lacks
    fresh.run("dvc repro pipeline/dvc.yaml:people")
    fresh.make()
    first, second = (
        load_file(fresh.folder / f"models/{n}/adapter_model.safetensors") for n in ("d1", "d1_d2")
    )
    assert first.keys() == second.keys()
    for name, weight in second.items():
        assert weight.dtype == torch.float32 and 0 < (weight - first[name]).abs().max() < 0.01
    PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(base), fresh.folder / "models/d1_d2"
    )
    assert fresh.json("metrics/washout.json")["epochs"] == 2
    assert "refer" in recency.open_activations("d1_d2_washed__epochs", fresh.folder).prompt


def test_a_history_is_added_in_params_alone(project):
    rows = (ROOT / "docs/studies.md").read_text().split("```yaml\n")[1].split("```")[0]
    params = project.folder / "params.yaml"
    params.write_text(params.read_text().replace("checkpoints:\n", f"checkpoints:\n{rows}"))
    project.run(recipe_from_docs("studies.md", "Add a history"))
    metrics = project.json("metrics/three_d1_again.json")
    assert metrics["last_exposure"] == "D2 < D3 < D1"
    passed = all(control["passed"] for control in metrics["controls"].values())
    assert metrics["found"] == (passed and metrics["probe"]["ci_low"] > 0.5)
    assert set(metrics["controls"]) == {"mixed", "shuffled", "untrained"}
    own, twin = (project.json(f"models/three_d1_again{end}/recency.json") for end in ("", "_mixed"))
    assert len(twin["history"]) == 1 and [p["repeats"] for p in twin["history"][0]["parts"]] == [
        2,
        1,
    ]
    assert twin["history"][0]["steps"] == 20 and sum(row["steps"] for row in own["history"]) == 24
    assert project.json("metrics/long_d1.json")["last_exposure"] == "D2 < D1"
    assert "15 epochs" in project.run("recency inspect models/long_d1")


def test_the_real_command_with_its_share_of_two_cores_gives_the_same_weights(project, tmp_path):
    expected = project.json("models/d1/recency.json")
    project.set({"compute.jobs": 2})
    project.run("recency stage recipe; rm -r models/d1")
    project.environment = environments.cold(tmp_path)
    project.run("recency stage train d1", OMP_NUM_THREADS="2")
    assert project.json("models/d1/recency.json") == expected


def test_each_figure_is_a_real_png_and_a_real_pdf(built):
    figures = built.folder / "figures/core"
    assert {"grid", "controls"} <= {png.stem for png in figures.glob("*.png")}
    for png in figures.glob("*.png"):
        assert png.read_bytes().startswith(b"\x89PNG")
        assert png.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
