"""`make gpu-check`, shrunk to run on a CPU."""

import functools
import json
import resource
import weakref
from types import SimpleNamespace

import common
import gpu_check
import peak
import pytest
import torch
import train
import transformers
from offline import SHAPES, config_of

from recency.settings.presets import find_preset
from recency.training import adafactor

pytestmark = pytest.mark.xdist_group("gpu_check")
tiny_workload = functools.cache(common.workload)


@pytest.fixture(autouse=True)
def one_workload(monkeypatch):
    """Its tokenizer takes longer to train than most checks take to run."""
    monkeypatch.setattr(gpu_check, "workload", tiny_workload)


def test_every_check_passes_at_a_tiny_size(tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        gpu_check.main(["--tiny", "--out", str(tmp_path / "check.json")])
    report = json.loads((tmp_path / "check.json").read_text())
    assert [name for name, found in report["checks"].items() if not found["agree"]] == []
    assert stop.value.code == 0 and json.loads(capsys.readouterr().out.splitlines()[-1])["speedup"]
    assert report["checks"]["train_compiled"]["compiled"] and report["skipped"] == {}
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


def test_a_small_card_with_no_compiler_passes_and_names_what_it_skips(
    tmp_path, monkeypatch, capsys
):
    copies, copy, step = [], common.Workload.copy, train.Plain.step

    def one_at_a_time(work):
        assert not any(earlier() is not None for earlier in copies)
        copies.append(weakref.ref((model := copy(work)).lm_head.weight))
        return model

    def cramped(plain, batch):
        if plain.width == 56:
            raise torch.OutOfMemoryError
        return step(plain, batch)

    def no_compiler(function):
        raise RuntimeError("Failed to find C compiler")

    chosen = [pair for pair in gpu_check.checks("tiny") if pair[0].startswith("train")]
    monkeypatch.setattr(gpu_check, "checks", lambda _: chosen)
    monkeypatch.setattr(common.Workload, "copy", one_at_a_time)
    monkeypatch.setattr(train, "IN_TURNS", False)
    monkeypatch.setattr(train.Plain, "step", cramped)
    monkeypatch.setattr(torch, "compile", no_compiler)
    report = gpu_check.run("tiny", tmp_path / "check.json")
    assert report["agree"] and report["checks"]["train"]["agree"] and len(copies) == 5
    assert list(report["skipped"]) == ["train.padded_to_56", "train_compiled"]
    assert report["speedup"] is None and report["checks"]["train"]["speedups"]["padded_to_longest"]
    assert "train_compiled skipped: torch.compile does not work" in capsys.readouterr().out


@pytest.mark.parametrize(("gigabytes", "fitting"), [(16, 0), (23.5, 2), (48, 3), (80, 4)])
def test_presets_that_cannot_fit_the_card_are_skipped(gigabytes, fitting, monkeypatch):
    monkeypatch.setattr(gpu_check, "total_memory", lambda _: gigabytes * 1e9)
    monkeypatch.setattr(gpu_check, "uses_bf16", lambda *_: True)
    names = ["llama-3.2-1b", *gpu_check.FITS]
    for name in names[:fitting]:
        gpu_check.require_room("paper", name)
    for name in names[fitting:]:
        with pytest.raises(gpu_check.Skipped, match="GB of the GPU's memory"):
            gpu_check.peak_memory(SimpleNamespace(size="paper"), name)


@pytest.mark.parametrize(("system", "counted"), [("linux", 2**20), ("darwin", 2**30)])
def test_peak_memory_is_in_bytes_on_linux_and_macos(system, counted, monkeypatch):
    monkeypatch.setattr(resource, "getrusage", lambda _: SimpleNamespace(ru_maxrss=counted))
    monkeypatch.setattr(peak, "sys", SimpleNamespace(platform=system))
    assert peak.peak_bytes() == 2**30


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(gpu_check, "DEVICE", torch.device("cpu"))
    with pytest.raises(SystemExit, match="finds no GPU"):
        gpu_check.main([])


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_has_its_presets_parameters(name):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config_of(name))
    assert model.num_parameters() == pytest.approx(find_preset(name).shape.parameters, rel=1e-3)


def test_the_check_of_precision_fails_a_missing_gradient_at_any_step():
    import precision

    assert precision.too_far([0.03, 1.0, 1.0, 0.2, 0.5], [0.03, 0.03, 1.35, 0.03, 0.5]) == [1, 2, 3]
