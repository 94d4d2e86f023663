"""`make gpu-check`, shrunk to run on a CPU."""

import json

import gpu_check
import pytest
import torch
import transformers
from offline import SHAPES, config_of

from recency.recipe.presets import find_preset
from recency.training import adafactor


def test_every_check_passes_at_a_tiny_size(tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        gpu_check.main(["--tiny", "--out", str(tmp_path / "check.json")])
    report = json.loads((tmp_path / "check.json").read_text())
    assert [name for name, found in report["checks"].items() if not found["agree"]] == []
    assert stop.value.code == 0 and json.loads(capsys.readouterr().out.splitlines()[-1])["speedup"]
    assert report["checks"]["train_compiled"]["compiled"]
    assert {"capture", "probe", "planted", "memory_llama-3.1-8b-lora"} < set(report["checks"])


def test_a_wrong_path_and_an_error_each_fail_and_the_rest_still_runs(tmp_path, monkeypatch):
    step = next(gpu_check.checks("tiny"))
    chosen = [step, ("train", lambda: 1 / 0), ("ridge", gpu_check.ridge)]
    monkeypatch.setattr(gpu_check, "checks", lambda _: chosen)
    monkeypatch.setattr(adafactor, "_EPS", 1e-6)
    with pytest.raises(SystemExit) as stop:
        gpu_check.main(["--tiny", "--out", str(tmp_path / "check.json")])
    checks = json.loads((tmp_path / "check.json").read_text())["checks"]
    assert stop.value.code == 1 and [c["agree"] for c in checks.values()] == [False, False, True]


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(gpu_check, "DEVICE", torch.device("cpu"))
    with pytest.raises(SystemExit, match="finds no GPU"):
        gpu_check.main([])


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_has_its_presets_parameters(name):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config_of(name))
    assert model.num_parameters() == pytest.approx(find_preset(name).shape.parameters, rel=1e-3)
