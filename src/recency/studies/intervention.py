"""Does the model use the recency direction? Steer along it, erase it, and let facts conflict."""

from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals, verdicts
from recency.evidence.declarations import Measurement, Study
from recency.evidence.results import Result
from recency.evidence.verdicts import MARGIN, Claim, Rule
from recency.figures import style
from recency.figures.style import Figures, panels, words
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober

_OUTCOMES = {
    "self_report": "probability of answering B",
    "recall": "share of answers recalled",
    "confidence": "probability of the right answer",
    "conflict": "probability of the newer answer",
}
_TESTS = 2 * len(_OUTCOMES)  # each is steered and erased


def analyse(prober: Prober, contradicted: Cache, steering: Arrays, conflict: Arrays) -> Result:
    """Estimate each edit's effect beyond random directions, and what predicts a conflict's winner.

    Args:
        prober: The project's probe settings.
        contradicted: The cache after D1's facts were trained again with rival answers.
        steering: The arrays of `recency.measurements.steering.measure`.
        conflict: The arrays of `recency.measurements.conflict.measure`.
    """
    measured = {**steering, **conflict}
    strengths = measured["strengths"]
    metrics: dict[str, Any] = {"softmax": contradicted.data.attrs["softmax"]}
    curves = []
    for outcome in _OUTCOMES:
        plain, steered, erased = (
            measured[f"{outcome}_{k}"] for k in ("plain", "steered", "erased")
        )
        blocks = measured.get(f"{outcome}_blocks")
        slopes = np.einsum("s,dse->de", strengths, steered) / (strengths @ strengths)
        means = np.column_stack([steered.mean(2), np.full(len(steered), plain.mean())])
        for direction, values in enumerate(means):
            curve = {"direction": direction, "strength": [*strengths, 0], "value": values}
            curves.append(pd.DataFrame({"outcome": outcome, **curve}))
        if outcome == "self_report":
            # Steering should change the answer; erasing should make it less often right.
            plain, erased = ((x > 0.5) == measured["self_report_late"] for x in (plain, erased))
        metrics[outcome] = {
            "baseline": plain.mean(),
            "steering": intervals.beyond_random(slopes, _TESTS, blocks),
            "erasure": intervals.beyond_random(erased.astype(float) - plain, _TESTS, blocks),
        }
    metrics["conflict"] |= _prediction(prober, contradicted, conflict)
    effects = [
        {"outcome": outcome, "edit": edit, **metrics[outcome][edit]}
        for outcome in _OUTCOMES
        for edit in ("steering", "erasure")
    ]
    return Result(metrics, {"steering": pd.concat(curves), "effects": pd.DataFrame(effects)})


def _prediction(prober: Prober, cache: Cache, conflict: Arrays) -> dict[str, Any]:
    """Test whether the contradicted entities that look more recent give the newer answer."""
    grid = prober.grid(cache, prober.task(cache, "D2", "D1"))
    scores = grid.nested_scores[conflict["entities"]]
    blocks = None if cache.blocks is None else cache.blocks[conflict["entities"]]
    wins, won_before = conflict["margin"] > 0, conflict["margin_before"] > 0
    # A common answer wins before it is ever taught. The score should not predict that.
    before = intervals.auc(won_before, scores, groups=blocks)
    now, then = (intervals.auc_terms(won, scores) for won in (wins, won_before))
    if before and now and then:
        before = verdicts.control(before, before, intervals.difference(now, then, groups=blocks))
    return {
        "probe": grid.headline(),
        "newer_wins": wins.mean(),
        "auc": intervals.auc(wins, scores, groups=blocks),
        "auc_before_contradiction": before,
    }


def figures(result: Result) -> Figures:
    """Draw each outcome against the strength of steering, and a summary of each edit's effect."""
    steering, effects = result.tables["steering"], result.tables["effects"]
    curves, all_axes = panels(2, 2, (4.2, 2.8))
    for axes, (outcome, label) in zip(all_axes, _OUTCOMES.items(), strict=True):
        rows = steering[steering["outcome"] == outcome].sort_values("strength")
        for direction, part in rows.groupby("direction"):
            look: Any = {"color": "0.7", "lw": 0.8} if direction else {"marker": "o", "zorder": 3}
            name = {0: "recency direction", 1: "random directions"}.get(direction)
            axes.plot(part["strength"], part["value"], label=name, **look)
        axes.set(xlabel="strength (1: from early to late mean)", ylabel=label, title=words(outcome))
    all_axes[0].legend()
    summary, all_axes = panels(1, 2)
    units = {"steering": "change per unit of strength", "erasure": "change"}
    for axes, (edit, unit) in zip(all_axes, units.items(), strict=True):
        part = effects[effects["edit"] == edit]
        style.with_intervals(axes, list(part["outcome"].map(words)), part, "value")
        style.chance(axes, 0)
        axes.set(xlabel="outcome", ylabel=unit, title=f"{edit}, beyond random directions")
    return {"steering": curves, "effects": summary}


def _edit(text: str, path: str, rule: Rule = "away", margin: float = 0.01) -> Claim:
    return Claim(f"{text} (the change, less that from random directions)", path, rule, 0, margin)


STUDY = Study(
    question="Does the model itself use the probe's direction?",
    needs={
        "contradicted": "d1_d2_contradicted",
        "steering": Measurement("steering", "d1_d2", "d1_d2_asked"),
        "conflict": Measurement("conflict", "d1_d2_contradicted", "d1_d2"),
    },
    analyse=analyse,
    claims=(
        _edit(
            "Steering makes the model say that it met an alias later",
            "self_report.steering",
            "above",
        ),
        _edit(
            "Erasure makes the model worse at saying when it met an alias",
            "self_report.erasure",
            "below",
            MARGIN,
        ),
        _edit("Steering changes the recall of facts", "recall.steering"),
        _edit("Erasure changes the recall of facts", "recall.erasure", margin=MARGIN),
        _edit("Steering changes how sure the model is", "confidence.steering"),
        _edit("Erasure changes how sure the model is", "confidence.erasure", margin=MARGIN),
        Claim(
            "Where two answers were taught, the probe's score predicts that the newer wins (AUC)",
            "conflict.auc",
            controls=("conflict.auc_before_contradiction",),
        ),
        _edit("Steering favours the newer of two answers", "conflict.steering", "above"),
    ),
    leads=("self_report.steering", "self_report.erasure", "conflict.auc"),
    figures=figures,
    place=11,
    needs_direction=True,
)
