"""Choose the device that does the work, name it, and copy integers to it."""

import sys

import numpy as np
import torch
from numpy.typing import ArrayLike

from recency.plumbing.errors import RecencyError


def choose_device(name: str = "auto") -> torch.device:
    """The device for auto, cpu or cuda; auto takes a GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise RecencyError("The device is cuda, but torch finds no GPU. Use auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def describe(device: torch.device) -> str:
    """Name a device for the user: a GPU by its model, and the CPU with its number of threads."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} ({device})"
    threads = torch.get_num_threads()
    cpu = f"the CPU ({threads} thread{'s' * (threads > 1)})"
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
    """Integers on `device`. A copy from pinned memory does not make the host wait for a GPU."""
    tensor = torch.from_numpy(np.asarray(integers, dtype=np.int64))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU or on the host, where torch says it only in words."""
    known = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return known or "allocate memory" in str(error)
