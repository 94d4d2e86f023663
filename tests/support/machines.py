"""Machines with made-up NVIDIA GPUs and builds of torch."""

import os

import torch

from recency.plumbing import nvidia

KERNELS = {"12.6": "sm_50 sm_70 sm_80 sm_90", "13.0": "sm_75 sm_80 sm_90 sm_120 compute_120"}


def machine(monkeypatch, folder, gpu=None, cuda=None, available=False, device_file=False):
    """`gpu` is what nvidia-smi answers, which fails without one; `cuda` is torch's build."""
    script = folder / "nvidia-smi"
    script.write_text(f"#!/bin/sh\necho '{gpu or 'Failed to initialize NVML'}'\nexit {not gpu:d}")
    script.chmod(0o755)
    (folder / ("nvidia0" if device_file else "nvidiactl")).touch()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "_DEVICE_FILES", folder)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    if available:
        capability = tuple(map(int, gpu.split(", ")[2].split(".")))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", KERNELS[cuda].split)
