"""Where tensors live."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from recency.plumbing.errors import RecencyError


def choose_device(name: str = "auto") -> torch.device:
    """The device for auto, cpu or cuda; auto takes a GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise RecencyError("The device is cuda, but torch finds no GPU. Use auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def send(integers: ArrayLike, device: torch.device) -> torch.Tensor:
    """Integers on `device`. A copy from pinned memory does not make the host wait for a GPU."""
    tensor = torch.from_numpy(np.asarray(integers, dtype=np.int64))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU or on the host, where torch says it only in words."""
    known = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return known or "allocate memory" in str(error)
