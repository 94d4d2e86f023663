"""Where tensors live."""

import torch

from recency.errors import RecencyError


def choose_device(name: str = "auto") -> torch.device:
    """The device for auto, cpu or cuda; auto takes a GPU if there is one."""
    if name == "cuda" and not torch.cuda.is_available():
        raise RecencyError("The device is cuda, but torch finds no GPU. Use auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
