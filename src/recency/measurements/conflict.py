"""Measure which answer wins after D1's facts are contradicted, with and without each edit."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor, recency_directions
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.scoring import Steer


def measure(contradicted: LoadedCheckpoint, before: LoadedCheckpoint, seed: int) -> Arrays:
    """Measure how much a model prefers the newer of two conflicting answers.

    Args:
        contradicted: The checkpoint that was last trained on rival answers to D1's facts.
        before: Its parent, which has seen only the original answers.
        seed: The seed of the random directions that serve as controls.

    Returns:
        A dict of arrays. `entities` lists the entities whose first fact changed. `margin` and
        `margin_before` are the log odds of the newer answer for each of them, under the two
        checkpoints. The rest is `Editor.sweep`'s result for the outcome `conflict`, which is the
        probability of the newer answer for those of `entities` that are held out.
    """
    choices = [contradicted.first_fact("answer"), contradicted.first_fact("rival")]
    differs = np.array([old.tokens != new.tokens for old, new in zip(*choices, strict=True)])
    recent = ~contradicted.in_d2
    entities = np.flatnonzero(recent & differs)
    held_out = entities[contradicted.held_out[entities]]

    def newer_wins(steer: Steer | None) -> Arrays:
        return {"conflict": expit(contradicted.margins(choices, held_out, steer))}

    return {
        **Editor(contradicted, recent, recency_directions(contradicted, recent, seed)).sweep(
            newer_wins, choices[0]
        ),
        "entities": entities,
        **contradicted.blocks(held_out, "conflict_blocks"),
        "margin": contradicted.margins(choices, entities),
        "margin_before": before.margins(choices, entities),
    }
