"""Once taught to, can the model say in which stage it met an alias? (The paper's Section 3.6.)"""

from typing import Any

import numpy as np
import pandas as pd

from recency.evidence import intervals, verdicts
from recency.evidence.declarations import Measurement, Study
from recency.evidence.folds import Task
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober


def analyse(prober: Prober, measured: Arrays) -> Result:
    """Score the model's answers for the aliases that the self-report fine-tune left out."""
    late, held_out, blocks = measured["late"], measured["held_out"], measured.get("blocks")
    folds = np.zeros(len(late), int)
    test, taught = Task(held_out, late, folds, blocks), Task(~held_out, late, folds)
    # One fixed split, so cross-validation's extra variance does not arise.
    models: dict[str, dict[str, Any]] = {
        model: {
            **intervals.accuracy(test, measured[model], inflation=1),
            "taught_accuracy": taught.accuracy(measured[model]),
        }
        for model in ("sequential", "mixed")
    }
    table = pd.DataFrame([{"model": model, **estimate} for model, estimate in models.items()])
    gain = intervals.advantage(test, measured["sequential"], measured["mixed"], inflation=1)
    models["mixed"] = verdicts.control(models["mixed"], models["mixed"], gain)
    metrics = {**models, "advantage": gain, "held_out_aliases": held_out.sum()}
    return Result(metrics, {"accuracy": table})


def figures(result: Result) -> Figures:
    """Draw the accuracy of self-report after sequential training, beside that after mixed."""
    table = result.tables["accuracy"]
    figure, (axes,) = panels()
    style.with_intervals(axes, list(table["model"]), table, label="held-out aliases")
    axes.plot(list(table["model"]), table["taught_accuracy"], "s", label="taught aliases")
    axes.set(xlabel="training before the fine-tune", ylabel="accuracy", xlim=(-0.5, 1.5))
    axes.set_title("The model names an alias's stage")
    style.chance(axes)
    axes.legend()
    return {"accuracy": figure}


STUDY = Study(
    question="Can the model say when it learned an alias?",
    needs={"measured": Measurement("self_report", "d1_d2_asked", "mixed_asked")},
    analyse=analyse,
    claims=(
        Claim(
            "Once taught to on some aliases, the model names the cohort of the others",
            "sequential",
            controls=("mixed",),
            paper="0.798",
        ),
        Claim("Control: mixed training", "mixed", "control"),
    ),
    figures=figures,
    place=9,
)
