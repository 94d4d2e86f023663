"""Can a probe tell when one exact sample was trained? (The paper's Section 3.5.)

Every entity is trained in both phases, on different facts. Each question type has its own probe and
both phases weigh the same within it, so the type cannot give the label away. An entity's samples
share a fold.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import make_folds
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes.grid import Prober


@dataclass(frozen=True)
class _OneQuestion(Cache):
    """A cache of the entities that were trained on one question, read at that sample of each."""

    samples: np.ndarray

    def column(self, cell: Cell) -> np.ndarray:
        return super().column(cell)[np.arange(len(self.samples)), self.samples]


def analyse(prober: Prober, before: Cache, after: Cache) -> Result:
    """Probe training samples for their phase, before and after mixed training."""
    metrics, rows = {}, []
    for moment, cache in (("before_mixing", before), ("after_mixing", after)):
        facts, phases = cache.values("fact"), cache.values("phase")
        folds = make_folds(cache.cohorts, prober.seed, cache.blocks)
        gains, total = np.zeros(len(facts)), np.zeros(len(facts))
        for fact in np.unique(facts):
            entities, samples = np.nonzero((facts == fact) & (phases != "neither"))
            task = replace(prober.task(phases[samples], "early", "late"), folds=folds[entities])
            data = cache.data.isel(entity=entities)
            grid = prober.grid(_OneQuestion(data, samples), task)
            rows.append({"moment": moment, "question": fact, **grid.headline()})
            weights = np.where(task.late, 1 / task.late.sum(), 1 / (~task.late).sum())
            gains[entities] += weights * task.right(grid.nested_scores)
            total[entities] += weights
        metrics[moment] = _pooled(gains, total, cache.blocks)
    return Result(metrics, {"questions": pd.DataFrame(rows)})


def _pooled(gains: np.ndarray, total: np.ndarray, blocks: np.ndarray | None) -> intervals.Estimate:
    """Average the questions' balanced accuracies, with entities as the independent units.

    `gains` and `total` are (entity,): the weight of an entity's rightly dated samples, and of all
    its samples.
    """
    share = float(gains.sum() / total.sum())
    variance = intervals.summed_variance((gains - share * total) / total.sum(), blocks)
    count = share * (1 - share) / variance if variance > 1e-20 else len(total)
    return intervals.proportion(share, count / intervals.ACCURACY_INFLATION)


def figures(result: Result) -> Figures:
    """Draw the probe's accuracy for each type of question, before and after mixed training."""
    table = result.tables["questions"]
    questions = pd.Index(table["question"].unique())
    figure, (axes,) = panels(size=(6, 3.4))
    for number, (moment, part) in enumerate(table.groupby("moment", sort=False)):
        x = np.arange(len(part)) + 0.2 * number - 0.1
        style.with_intervals(axes, x, part, label=style.words(moment), fmt="os"[number])
    axes.set_xticks(range(len(questions)), list(questions))
    axes.set(xlabel="question", ylabel="held-out accuracy", title="Dating exact training samples")
    style.chance(axes)
    axes.legend()
    return {"questions": figure}


STUDY = Study(
    question="Does the model show when it saw one question and its answer?",
    needs={"before": "facts_late__samples", "after": "facts_washed__samples"},
    analyse=analyse,
    claims=(
        Claim(
            "A probe tells whether one question and answer was trained early or late",
            "before_mixing",
            paper="about 0.60",
        ),
        Claim(
            "After mixed training, such a probe is at chance",
            "after_mixing",
            "at",
            paper="0.5",
        ),
    ),
    figures=figures,
    place=8,
    needs_direction=True,
)
