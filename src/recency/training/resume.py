"""Save the state of training after each epoch, so that a killed run can resume from there."""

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
    """The saved state of one run: safetensors files in `folder`, each replaced whole.

    If the model is `sharded`, each process keeps its own state for the last two epochs. A kill
    between their writes then still leaves one epoch that all of them have.

    Attributes:
        writes: Whether this process has to evaluate and save after each epoch.
    """

    def __init__(self, folder: Path, processes: ProcessGroup, sharded: bool) -> None:
        self._folder, self._processes, self._sharded = folder, processes, sharded
        self.writes = sharded or processes.leads

    def _path(self, epoch: int) -> Path:
        group = self._processes
        suffix = f"-{group.rank}-of-{group.size}-{epoch}" if self._sharded else ""
        return self._folder / f"state{suffix}.safetensors"

    def save(self, optimizer: torch.optim.Optimizer, progress: dict[str, Any]) -> None:
        """Save the weights, the optimizer and `progress`, whose `epoch` counts the epochs done."""
        if self._sharded:
            remove(self._path(progress["epoch"] - 2))
        save_state(self._path(progress["epoch"]), optimizer, progress)

    def load(self, optimizer: torch.optim.Optimizer, epochs: int) -> dict[str, Any] | None:
        """Restore the latest of up to `epochs` epochs that every process saved.

        Returns:
            The progress that was saved with it, or None if there is nothing to resume from.
        """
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
    """Restore the weights and optimizer, and return the progress; None if no whole file exists."""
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
