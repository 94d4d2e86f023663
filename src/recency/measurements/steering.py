"""Self-report, recall and confidence of held-out entities under each edit."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor, recency_directions
from recency.measurements.loaded import LoadedCheckpoint
from recency.models.scoring import Steer, score
from recency.plumbing.seeds import deal, stream


def measure(trained: LoadedCheckpoint, asked: LoadedCheckpoint, seed: int) -> Arrays:
    """Recall and confidence are `trained`'s, and self-report is that of its child `asked`."""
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
    if blocks is None:
        return np.array_split(stream(seed, "self-report halves").permutation(entities), 2)
    halves = deal(late[entities], 2, stream(seed, "folds"), blocks[entities])
    return [entities[halves == half] for half in (0, 1)]
