"""Read what a `Trainer` wrote about its own checkpoints, for a log that has no record."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recency.auditing.inputs.items import Items
from recency.plumbing.files import read_json

State = Mapping[str, Any]
_SETTINGS = ("max_steps", "save_steps", "logging_steps", "num_train_epochs", "train_batch_size")
_WIDEST_GAP = 0.1  # of the run, between two logged rates


def trainer_checkpoints(folder: object) -> list[Path]:
    """Return the checkpoint-N folders in a Trainer's output folder, oldest first, if it is one."""
    if not isinstance(folder, str | os.PathLike):
        return []
    paths = Path(folder).expanduser().glob("checkpoint-*")
    numbered = [path for path in paths if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(numbered, key=lambda path: int(path.name.partition("-")[2]))


def read_state(folder: object) -> State:
    """Return the `trainer_state.json` in a model's folder, or nothing if there is none."""
    path = folder / "trainer_state.json" if isinstance(folder, Path) else None
    state = read_json(path) if path and path.is_file() else {}
    return state if "global_step" in state else {}


def steps_of(state: State) -> tuple[int, int]:
    """Return the steps that a run had taken and those that it planned, each 0 if unknown."""
    return state.get("global_step", 0), state.get("max_steps", 0)


def same_run(first: State, second: State) -> bool:
    """Say whether two checkpoints have the same settings, and the same losses as far as both go.

    A later run overwrites an earlier one's checkpoint unless it saves at other steps.
    """
    losses = [
        [(row["step"], row["loss"]) for row in state.get("log_history", []) if "loss" in row]
        for state in (first, second)
    ]
    alike = all(ours == theirs for ours, theirs in zip(*losses, strict=False))
    return alike and all(first.get(name) == second.get(name) for name in _SETTINGS)


def with_trainer_rates(items: Items, state: State) -> Items:
    """Give items without rates those of the model's `trainer_state.json`, if it has enough.

    The Trainer records a rate only every `logging_steps`, and the rest are interpolated. A warm-up
    may hide before the first, so the rate is taken to rise from zero until then.
    """
    history = state.get("log_history", [])
    rates = {row["step"]: row["learning_rate"] for row in history if "learning_rate" in row}
    if items.rates or items.end is None or not rates:
        return items
    steps, values = np.array(sorted({0: 0.0, **rates}.items())).T
    sparse = np.diff([*steps, items.end]).max() > max(1, _WIDEST_GAP * items.end)
    if sparse or not state["global_step"] - 1 <= items.end <= state["global_step"]:
        return items
    times = items.exposures or list(items.times[:, None])
    return items.at_rates(times, [np.interp(t, steps, values) for t in times], "trainer_state.json")
