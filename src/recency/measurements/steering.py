"""Self-report, recall and confidence of held-out entities under each edit."""

import numpy as np
from scipy.special import expit

from recency.measurements.arrays import Arrays
from recency.measurements.editing import Editor
from recency.measurements.subject import Subject
from recency.models.scoring import Steer, score


def measure(trained: Subject, asked: Subject, seed: int) -> Arrays:
    entities, late = np.flatnonzero(trained.held_out), trained.in_d2
    facts, choices = trained.first_fact(), asked.self_reports()

    def answers(steer: Steer | None) -> Arrays:
        scores = score(trained.runner, [facts[entity] for entity in entities], True, steer)
        return {"recall": scores.recalled, "confidence": np.exp(scores.answer_log_prob)}

    def reports(steer: Steer | None) -> Arrays:
        return {"self_report": expit(asked.margins(choices, entities, steer))}

    return {
        **Editor(trained, late, seed).sweep(answers, facts),
        **Editor(asked, late, seed).sweep(reports, choices[0]),
        "self_report_late": late[entities],
    }
