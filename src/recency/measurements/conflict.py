"""After D1's facts are contradicted: which answer wins, plainly and under each edit."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor, recency_directions
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.scoring import Steer


def measure(contradicted: LoadedCheckpoint, before: LoadedCheckpoint, seed: int) -> Arrays:
    """The log odds of the newer answer, (entity,), after and `before` the contradiction.

    `entities` lists those whose answer changed. The edits' outcomes cover the held-out ones.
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
