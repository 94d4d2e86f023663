"""Choosing and naming devices. The GPUs here are mocks."""

from types import SimpleNamespace

import pytest
import torch
from support.machines import machine

from recency.models import precision
from recency.plumbing import devices
from recency.plumbing.devices import announce, choose_device, send
from recency.plumbing.errors import RecencyError

CPU, GPU = torch.device("cpu"), torch.device("cuda", 1)


def test_long_work_names_its_device_and_the_precision_that_it_really_gets(monkeypatch, capsys):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "NVIDIA L4")
    monkeypatch.setattr(precision, "has_bf16", lambda device: device == GPU)
    announce("Training d1", CPU, precision.precision_name(CPU, "bf16"))
    announce("Training d2", GPU, precision.precision_name(GPU, "auto"))
    assert capsys.readouterr().err.splitlines() == [
        "Training d1 on the CPU (6 threads), in float32.",
        "Training d2 on NVIDIA L4 (cuda:1), in bf16.",
    ]


@pytest.mark.parametrize("setting", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("setup", "advice"),
    [
        (("NVIDIA A10, 580.65.06, 8.6", None), "A10.*TORCH=default.*backend cu130"),
        (("NVIDIA A10, 535.104.05, 8.6", "13.0"), "driver 535.*TORCH=cu126"),
        (("NVIDIA B200, 570.86, 10.0", "13.0"), "TORCH=cu129"),
        (("Tesla V100, 580.65.06, 7.0", "13.0", True), "TORCH=cu126"),
        (("NVIDIA B200, 580.65.06, 10.0", "12.6", True), "TORCH=default"),
        (("NVIDIA A10, 515.43.04, 8.6", "13.0"), "Install driver 580"),
        ((None, "13.0", False, True), "an NVIDIA GPU.*does not answer"),
        (("NVIDIA A10, 580.65.06, 8.6", "13.0"), "check CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_the_install_that_works(
    setup, advice, setting, monkeypatch, tmp_path
):
    machine(monkeypatch, tmp_path, *setup)
    with pytest.raises(RecencyError, match=advice):
        choose_device(setting)
    assert choose_device("cpu") == CPU


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_a_gpu_that_is_hidden_on_purpose_is_no_mistake(visible, monkeypatch, tmp_path):
    machine(monkeypatch, tmp_path, "NVIDIA A10, 535.104.05, 8.6")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device() == CPU
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    with pytest.raises(RecencyError, match="cannot use it"):
        choose_device()


def test_nvidias_tools_without_a_gpu_mean_the_cpu(monkeypatch, tmp_path):
    machine(monkeypatch, tmp_path, cuda="13.0")
    assert choose_device() == CPU
    with pytest.raises(RecencyError, match="finds no GPU"):
        choose_device("cuda")


@pytest.mark.parametrize(("capability", "compiler"), [("8.9", True), ("13.0", False)])
def test_a_usable_gpu_is_taken_and_needs_no_compiler(capability, compiler, monkeypatch, tmp_path):
    machine(monkeypatch, tmp_path, f"NVIDIA X, 580.65.06, {capability}", "13.0", True)
    native = SimpleNamespace(triton=SimpleNamespace(enabled=True))
    monkeypatch.setattr(torch.backends, "python_native", native, raising=False)
    monkeypatch.setattr(devices, "_has_compiler", lambda: compiler)
    assert choose_device().type == "cuda" and native.triton.enabled == compiler


def test_only_pinned_memory_is_copied_without_waiting(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: calls.append("pinned") or self)
    monkeypatch.setattr(torch.Tensor, "to", lambda _, to, non_blocking: calls.append(non_blocking))
    send([1, 2], torch.device("mps"))
    send([1, 2], GPU)
    assert calls == [False, "pinned", True]
