"""The state after an epoch, in one safetensors file that is replaced whole."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from recency.models.processes import ProcessGroup
from recency.plumbing.devices import send
from recency.plumbing.files import remove, replacing
from recency.training.step import weights_of


class Saved:
    """Where a run keeps its state. With shards each process has its own, for two epochs.

    A kill between their writes then still leaves one epoch that all of them have.
    """

    def __init__(self, folder: Path, processes: ProcessGroup, sharded: bool) -> None:
        self._folder, self._processes, self._sharded = folder, processes, sharded
        self.writes = sharded or processes.leads

    def _path(self, epoch: int) -> Path:
        own = f"-{self._processes.rank}-of-{self._processes.size}-{epoch}" * self._sharded
        return self._folder / f"state{own}.safetensors"

    def save(self, optimizer: torch.optim.Optimizer, progress: dict[str, Any]) -> None:
        """After the epoch `progress["epoch"]`."""
        if self._sharded:
            remove(self._path(progress["epoch"] - 2))
        save_state(self._path(progress["epoch"]), optimizer, progress)

    def load(self, optimizer: torch.optim.Optimizer, epochs: int) -> dict[str, Any] | None:
        """The progress of the last of `epochs` that every process finished; None if none."""
        present = [self._path(epoch).exists() for epoch in range(epochs + 1)]
        self._processes.add_up([counts := send(present, self._processes.device)])
        whole = [at for at, count in enumerate(counts.tolist()) if count == self._processes.size]
        return load_state(self._path(whole[-1]), optimizer) if whole else None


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
