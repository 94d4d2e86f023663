"""Choosing and naming devices. The GPUs here are mocks."""

import torch

from recency.models import precision
from recency.plumbing.devices import announce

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
