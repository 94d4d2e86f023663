"""Measure whether a model that was taught to name an alias's training stage can do so."""

import numpy as np

from recency.measurements.arrays import Arrays
from recency.measurements.loaded import LoadedCheckpoint


def measure(sequential: LoadedCheckpoint, mixed: LoadedCheckpoint, seed: int) -> Arrays:
    """Measure each alias's log odds of being called stage B rather than stage A.

    Args:
        sequential: The checkpoint that was taught the task after training on D1 and then D2.
        mixed: The control, which was taught it after training on both cohorts together.
        seed: Unused, since nothing here is random.

    Returns:
        A dict of (entity,) arrays: the log odds `sequential` and `mixed`, the flags `late` and
        `held_out`, and `blocks` if the aliases are balanced.
    """
    everyone, choices = np.arange(len(sequential.held_out)), sequential.self_reports()
    return {
        "late": sequential.in_d2,
        "held_out": sequential.held_out,
        "sequential": sequential.margins(choices, everyone),
        **sequential.blocks(everyone, "blocks"),
        "mixed": mixed.margins(choices, everyone),
    }
