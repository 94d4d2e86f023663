"""Measure how each edit changes self-report, recall and confidence on held-out entities."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor, recency_directions
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.scoring import Steer, score
from recency.plumbing.seeds import deal, stream


def measure(trained: LoadedCheckpoint, asked: LoadedCheckpoint, seed: int) -> Arrays:
    """Steer along the recency direction and erase it, and record three outcomes.

    Args:
        trained: The checkpoint after D1 and D2, which gives the direction and two outcomes for each
            entity's first fact: `recall`, and `confidence`, the right answer's probability.
        asked: Its child after the self-report fine-tune, which gives the outcome `self_report`, the
            probability of answering B rather than A.
        seed: The seed of the random directions and of the split of the held-out entities.

    Returns:
        `Editor.sweep`'s arrays for each outcome. `self_report_late` says which of the entities
        asked are in D2, and with balanced aliases `<outcome>_blocks` gives each entity's block.
    """
    entities, late = np.flatnonzero(trained.held_out), trained.in_d2
    facts, choices = trained.first_fact(), asked.self_reports()

    # The self-report fine-tune writes A or B into the aliases that it teaches, and a direction
    # fitted on those would be that answer, not recency. So the direction comes from before it, and
    # the erasers from one half of the aliases that it never saw. The other half is scored.
    directions = recency_directions(trained, late, seed)
    fitting, asking = _halves(entities, late, trained.corpus.blocks, seed)
    fitted_on = np.isin(np.arange(len(late)), fitting)

    def answers(steer: Steer | None) -> Arrays:
        scores = score(trained.runner, [facts[entity] for entity in entities], True, steer)
        return {"recall": scores.recalled, "confidence": np.exp(scores.answer_log_prob)}

    def reports(steer: Steer | None) -> Arrays:
        return {"self_report": expit(asked.margins(choices, asking, steer))}

    return {
        **Editor(trained, late, directions).sweep(answers, facts),
        **Editor(asked, late, directions, fitted_on).sweep(reports, choices[0]),
        "self_report_late": late[asking],
        **trained.blocks(entities, "recall_blocks", "confidence_blocks"),
        **trained.blocks(asking, "self_report_blocks"),
    }


def _halves(
    entities: np.ndarray, late: np.ndarray, blocks: np.ndarray | None, seed: int
) -> list[np.ndarray]:
    """Split `entities` into two random halves, keeping any blocks of balanced aliases whole."""
    if blocks is None:
        return np.array_split(stream(seed, "self-report halves").permutation(entities), 2)
    halves = deal(late[entities], 2, stream(seed, "folds"), blocks[entities])
    return [entities[halves == half] for half in (0, 1)]
