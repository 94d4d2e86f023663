"""The state after an epoch, in one safetensors file that is replaced whole."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from recency.files import replacing
from recency.training.step import weights_of


def save_state(path: Path, optimizer: torch.optim.Optimizer, progress: dict[str, Any]) -> None:
    """Write the optimizer's weights and state, with `progress`, a JSON value."""
    weights = weights_of(optimizer)
    tensors = {f"{index}/weight": weight.detach() for index, weight in enumerate(weights)}
    numbers: dict[str, Any] = {}
    for index, state in optimizer.state_dict()["state"].items():
        for name, value in state.items():
            (tensors if torch.is_tensor(value) else numbers)[f"{index}/{name}"] = value
    notes = {"state": json.dumps({"numbers": numbers, "progress": progress})}
    with replacing(path) as draft:
        save_file({name: part.contiguous() for name, part in tensors.items()}, draft, notes)


@torch.no_grad()
def load_state(path: Path, optimizer: torch.optim.Optimizer) -> dict[str, Any] | None:
    """Restore weights and optimizer and return the progress; None if there is nothing whole."""
    try:
        file = safe_open(path, "pt")
    except (FileNotFoundError, SafetensorError):
        return None
    notes = json.loads(file.metadata()["state"])
    weights = weights_of(optimizer)
    states: dict[int, dict[str, Any]] = {}
    for key in (*file.keys(), *notes["numbers"]):
        index, name = key.split("/")
        value = notes["numbers"][key] if key in notes["numbers"] else file.get_tensor(key).clone()
        if name == "weight":
            weights[int(index)].copy_(value)
        else:
            states.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
    return notes["progress"]
