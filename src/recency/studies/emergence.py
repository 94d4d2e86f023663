"""While D2 is trained, when does the signal appear, and which simpler quantity does it follow?

The paper suspects the likelihood of the alias, and the entropy of the answer. In a finished model
both favour D2. During training they turn to D2 at different times.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import Task, make_folds
from recency.evidence.results import Result
from recency.evidence.verdicts import FOUND, Claim, judge, premise
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes import confounds
from recency.probes.applied import apply_probe
from recency.probes.grid import Grid, Prober

_READERS = {
    "alias_loss": "D2's alias has the lower loss (AUC)",
    "answer_entropy": "D2's answer has the lower entropy (AUC)",
    "fact_loss": "D2's fact has the lower loss (AUC)",
}
_PROBES = {
    "new_probe": "a new probe (accuracy)",
    "matched": "the same, on entities known equally well",
    "final_probe": "the final probe, unchanged (AUC)",
}
_EQUAL = 0.1  # The cohorts are known equally well while every reader's AUC is this near to 0.5.
_LEARNED = 0.9  # the AUC of the alias's loss, from which D2's aliases count as learned
_FEWEST_POINTS = 5  # for a correlation between two curves
_SLICES = 20


@dataclass(frozen=True)
class _Point:
    """One moment of training: a new probe's held-out scores, the readers, and their estimates."""

    scores: np.ndarray
    readers: dict[str, np.ndarray]
    estimates: dict[str, Any]

    @property
    def lead(self) -> float:
        """How far the sharpest reader's AUC is from 0.5."""
        return max(abs(self.estimates[name]["value"] - 0.5) for name in _READERS)


def analyse(prober: Prober, cache: Cache) -> Result:
    """Probe the paper's cell at each tracked point of D2's training, beside the readers."""
    task, epochs = prober.task(cache, "D1", "D2"), cache.values("epoch")
    end = cache.at(epoch=epochs[-1])
    final = prober.grid(end, task, [end.require_fixed_cell()])
    points = [_point(prober, cache.at(epoch=epoch), end, final) for epoch in epochs]
    equal = min(points, key=lambda point: point.lead)
    learned = next((p for p in points if p.estimates["alias_loss"]["value"] >= _LEARNED), None)
    doubt = (
        "At no tracked point are the cohorts known equally well. Some reader's AUC is always at "
        f"least {equal.lead:.2f} from 0.5. It comes nearest after "
        f"{equal.estimates['epoch']:.2g} epochs, so track more points around there."
    )
    metrics = {
        "start": points[0].estimates,
        "end": points[-1].estimates,
        "has_signal": judge(points[-1].estimates["new_probe"]) == FOUND,
        "equal": {
            **equal.estimates,
            "sharpest_reader": 0.5 + equal.lead,
            "known_equally": premise(doubt if equal.lead > _EQUAL else None),
        },
        "learned": learned
        and {
            **learned.estimates,
            "comes_later": intervals.most_lost(task, points[-1].scores, learned.scores),
        },
        "follows": _follows(points, task, prober.seed) if len(points) >= _FEWEST_POINTS else None,
    }
    rows = [
        {"epoch": point.estimates["epoch"], "curve": name, **part, "value": intervals.centre(part)}
        for point in points
        for name, part in point.estimates.items()
        if isinstance(part, dict)
    ]
    return Result(metrics, {"curves": pd.DataFrame(rows).drop(columns="accuracy")})


def _point(prober: Prober, now: Cache, end: Cache, final: Grid) -> _Point:
    task, (cell,) = final.task, final.cells
    scores = prober.grid(now, task, [cell]).nested_scores
    readers = {name: now.values(name) for name in ("alias_loss", "fact_loss")}
    readers["answer_entropy"] = now.values("logit_stats", token=cell.token, statistic="entropy")
    # With the squares, cohorts that differ in their spread alone are matched too.
    values = np.column_stack([part - part.mean() for part in readers.values()])
    pairs = confounds.matched_task(np.hstack([values, values**2]), task)
    recalled = {name: now.values("recalled")[now.cohorts == name] for name in ("D1", "D2")}
    estimates = {
        "epoch": float(now.values("epoch")),
        "new_probe": intervals.accuracy(task, scores),
        "matched": pairs and {**intervals.accuracy(pairs, scores), "rows": pairs.used.sum()},
        "final_probe": apply_probe(prober, final, end, now).auc(task),
        **{name: intervals.auc(task.late, -v, groups=task.groups) for name, v in readers.items()},
        **{
            f"recall_{name}": intervals.proportion(v.mean(), len(v)) for name, v in recalled.items()
        },
    }
    return _Point(scores, readers, estimates)


def _follows(points: list[_Point], task: Task, seed: int) -> dict[str, Any]:
    """Correlate the new probes' curve with each reader's, as gaps between the cohorts' means.

    A new probe finds either sign, so a reader counts by the size of its gap.
    """
    curves = {name: np.stack([point.readers[name] for point in points]) for name in _READERS}
    scores = np.stack([point.scores for point in points])
    slices = make_folds(task.late, seed, task.groups, _SLICES)
    present = np.unique(slices)

    def gaps(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        rows = np.isin(slices, present[kept])
        early, late = values[:, rows & ~task.late], values[:, rows & task.late]
        return (late.mean(1) - early.mean(1)) / np.sqrt(late.var(1) + early.var(1) + 1e-12)

    def correlation(name: str, kept: np.ndarray) -> float:
        return np.corrcoef(gaps(scores, kept), abs(gaps(curves[name], kept)))[0, 1]

    def difference(kept: np.ndarray) -> float:
        return correlation("answer_entropy", kept) - correlation("alias_loss", kept)

    lead = intervals.jackknife(difference, len(present))
    reach = (lead["ci_high"] - lead["value"]) * intervals.SCORE_INFLATION**0.5
    each = {name: correlation(name, np.arange(len(present))) for name in _READERS}
    return {**each, "entropy_over_loss": intervals.around(lead["value"], reach)}


def headline(metrics: Mapping[str, Any]) -> str:
    """Say when the cohorts were known equally well, and what else differed between them then."""
    equal, last = metrics["equal"], metrics["end"]["epoch"]
    return equal["known_equally"]["reason"] or (
        f"The cohorts are known equally well after {equal['epoch']:.2g} of D2's {last:g} epochs. "
        "D1 has by then been seen more often, so a probe there may read that as well as time."
    )


def figures(result: Result) -> Figures:
    """Draw the probes and the readers against the epochs of D2, above the recall of the facts."""
    table = result.tables["curves"]
    figure, (top, bottom) = panels(2, 1, (6.4, 2.6), sharex=True, height_ratios=(5, 2))
    recall = {f"recall_{name}": name for name in ("D1", "D2")}
    for axes, curves in ((top, _PROBES | _READERS), (bottom, recall)):
        for name, label in curves.items():
            part = table[table["curve"] == name]
            look = ".--" if name in _READERS else "o-"
            (line,) = axes.plot(part["epoch"], part["value"], look, label=label, markersize=4)
            band: Any = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
            axes.fill_between(part["epoch"], part["ci_low"], part["ci_high"], **band)
        style.legend_beside(axes)
    style.chance(top)
    top.set(title="The paper's layer and token while D2 is trained", ylabel="accuracy or AUC")
    bottom.set_xscale("symlog", linthresh=1)
    bottom.margins(x=0.02)
    last = table["epoch"].max()
    ticks = [tick for tick in (0, 0.25, 0.5, 0.75, 1, 2, 5, 10, 20, 50) if tick <= last]
    bottom.set_xticks(ticks, list(map(str, ticks)))
    bottom.set(xlabel="epochs of D2 (on a log scale after the first)", ylabel="facts recalled")
    return {"curves": figure}


STUDY = Study(
    question="When does the signal appear while D2 is trained, and what does it follow?",
    needs={"cache": "d1_d2_traced__epochs"},
    analyse=analyse,
    claims=(
        Claim(
            "At the moment when the cohorts are known equally well, a probe still tells them apart",
            "equal.matched",
            null="equal.sharpest_reader",
            premises=("equal.known_equally",),
        ),
        Claim(
            "The probe gains most of its lead over chance after D2's aliases are learned (that "
            "gain, less half of the lead)",
            "learned.comes_later",
            null=0,
            applies="has_signal",
            if_null="the loss on the aliases never clearly favours D2",
        ),
        Claim(
            "Over training, the probe follows the answer's entropy more closely than the alias's "
            "loss (the difference of two correlations)",
            "follows.entropy_over_loss",
            null=0,
            applies="has_signal",
            if_null="too few points were tracked",
        ),
    ),
    figures=figures,
    headline=headline,
    place=14,
    needs_direction=True,
)
