"""Self-report, recall and confidence of held-out entities under each edit."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor
from recency.measurements.subject import Subject
from recency.models.scoring import Steer, score
from recency.seeds import stream


def measure(trained: Subject, asked: Subject, seed: int) -> Arrays:
    entities, late = np.flatnonzero(trained.held_out), trained.in_d2
    facts, choices = trained.first_fact(), asked.self_reports()

    # The self-report fine-tune writes A or B into the aliases that it teaches, and a direction
    # fitted on those would be that lesson, not recency. So the direction comes from before it, and
    # the erasers from one half of the aliases that it never saw. The other half is scored.
    editor = Editor(trained, late, seed)
    fitting, asking = np.array_split(stream(seed, "self-report halves").permutation(entities), 2)
    later = editor.moved_to(asked, np.isin(np.arange(len(late)), fitting))

    def answers(steer: Steer | None) -> Arrays:
        scores = score(trained.runner, [facts[entity] for entity in entities], True, steer)
        return {"recall": scores.recalled, "confidence": np.exp(scores.answer_log_prob)}

    def reports(steer: Steer | None) -> Arrays:
        return {"self_report": expit(asked.margins(choices, asking, steer))}

    return {
        **editor.sweep(answers, facts),
        **later.sweep(reports, choices[0]),
        "self_report_late": late[asking],
    }
