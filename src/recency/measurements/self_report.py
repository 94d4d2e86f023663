"""Each alias's log odds of being called stage B, after sequential and after mixed training."""

import numpy as np

from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint


def measure(sequential: LoadedCheckpoint, mixed: LoadedCheckpoint, seed: int) -> Arrays:
    """(entity,) log odds under `sequential` and `mixed`, with the flags `late` and `held_out`."""
    everyone, choices = np.arange(len(sequential.held_out)), sequential.self_reports()
    return {
        "late": sequential.in_d2,
        "held_out": sequential.held_out,
        "sequential": sequential.margins(choices, everyone),
        **sequential.blocks(everyone, "blocks"),
        "mixed": mixed.margins(choices, everyone),
    }
