"""Choose the device that does the work, name it, and copy integers to it."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from recency.plumbing.errors import RecencyError
from recency.plumbing.nvidia import unusable_gpu


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for the setting `auto`, `cpu` or `cuda`.

    `auto` takes a GPU if there is one. It refuses an NVIDIA GPU that torch cannot use, since
    falling back would run a long job on the CPU of a machine that was rented for its GPU.
    """
    if name == "cpu":
        return torch.device("cpu")
    if problem := unusable_gpu():
        raise RecencyError(
            f"{problem}\nTo use the CPU instead, set compute.device=cpu, or hide the GPU with "
            "`export CUDA_VISIBLE_DEVICES=`."
        )
    if torch.cuda.is_available():
        # torch 2.13 sends some eager matrix products to Triton, which fails with no compiler.
        if hasattr(torch.backends, "python_native") and not _has_compiler():
            torch.backends.python_native.triton.enabled = False  # type: ignore[attr-defined]
        return torch.device("cuda")
    if name == "cuda":
        raise RecencyError("The device is cuda, but torch finds no GPU. Use auto or cpu.")
    return torch.device("cpu")


def _has_compiler() -> bool:
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()


def describe(device: torch.device) -> str:
    """Name a device for the user: a GPU by its model, and the CPU with its number of threads."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} ({device})"
    threads = torch.get_num_threads()
    cpu = f"the CPU ({threads} threads)" if threads > 1 else "the CPU (1 thread)"
    cpu += ", since a Mac's GPU is not used" * torch.backends.mps.is_available()
    return cpu if device.type == "cpu" else str(device)


def announce(work: str, device: torch.device, precision: str = "float32") -> None:
    """Print one line on stderr that says where and in which precision some long work runs.

    Args:
        work: The start of the sentence, such as "Training d1".
        device: The device that does the work.
        precision: The precision that is really used, as `precision_name` gives it.
    """
    print(f"{work} on {describe(device)}, in {precision}.", file=sys.stderr)


def send(integers: ArrayLike, device: torch.device) -> torch.Tensor:
    """Return `integers` as an int64 tensor on `device`.

    A copy from pinned memory does not make the host wait for a CUDA device. Other copies must wait,
    or Apple's MPS could read the memory after the host has reused it.
    """
    tensor = torch.from_numpy(np.asarray(integers, dtype=np.int64))
    pinned = device.type == "cuda"
    return (tensor.pin_memory() if pinned else tensor).to(device, non_blocking=pinned)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out, on a GPU or on the host, where torch says so only in words."""
    known = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return known or "allocate memory" in str(error)
