"""Which weights hold the signal, and how finely does the model tell time?"""

from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import make_folds
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import COLOURS, Figures, panels, words
from recency.plumbing.seeds import stream
from recency.probes.grid import Prober
from recency.probes.regression import MARGIN, correlation_control


def analyse(prober: Prober, resets: Cache, one_pass: Cache, base: Cache) -> Result:
    """Measure what resetting each group of weights costs a probe, and how well one reads time.

    Args:
        prober: The project's probe settings.
        resets: The cache after D1 and D2, with one slice for each group of weights that was put
            back to the base model's.
        one_pass: The cache after a single pass over many small cohorts in turn.
        base: The untrained model's cache, which is a control for the regression on `one_pass`.
    """
    task = prober.task(resets, "D1", "D2")
    scores = {
        group: prober.grid(resets.at(reset=group), task).nested_scores
        for group in resets.values("reset")
    }
    groups = {
        group: {
            "accuracy": task.accuracy(held_out),
            "drop": intervals.advantage(task, scores["nothing"], held_out, len(scores) - 1),
            "trained": resets.at(reset=group).differs_from(resets.at(reset="nothing")),
        }
        for group, held_out in scores.items()
        if group != "nothing"
    }
    accuracies = [
        {"reset": g, **intervals.accuracy(task, held_out)} for g, held_out in scores.items()
    ]
    clock, tables = _clock(prober, one_pass, base)
    intact = intervals.accuracy(task, scores["nothing"])
    metrics = {"intact": intact, "reset": groups, "clock": clock}
    return Result(metrics, {"resets": pd.DataFrame(accuracies), **tables})


def _clock(
    prober: Prober, cache: Cache, base: Cache
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Regress each entity's last training step on its activations; return metrics and tables."""
    from recency.probes.ridge import nested_predictions

    cache.require_same_entities(base)
    steps = cache.values("last_step").astype(float)
    blocks = cache.blocks
    folds = make_folds(cache.cohorts, prober.seed, blocks)
    scrambled = stream(prober.seed, "shuffled steps").permutation(steps)
    both = np.column_stack([steps, scrambled])
    predicted, guessed = nested_predictions(cache, both, folds, prober.device).T
    (untrained,) = nested_predictions(base, both[:, :1], folds, prober.device).T
    later = steps > np.quantile(steps, 0.25)
    gaps = _order_by_gap(cache, predicted, prober.seed)
    unresolved = gaps.loc[gaps["ci_low"] <= 0.5, "steps"].max()

    def control(predictions: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return correlation_control((predicted, steps), (predictions, truth), 2, blocks)

    metrics = {
        "steps": int(steps.max()) + 1,
        "rank_correlation": intervals.correlation(predicted, steps, groups=blocks),
        # The very first steps may leave a mark of their own, which would be no clock.
        "after_first_quarter": intervals.correlation(
            predicted[later], steps[later], groups=None if blocks is None else blocks[later]
        ),
        "error_steps": np.abs(predicted - steps).mean(),
        "error_steps_of_guessing": np.abs(steps - np.median(steps)).mean(),
        "resolution_steps": gaps.loc[~(gaps["steps"] <= unresolved), "steps"].min(),
        "controls": {
            "shuffled": control(guessed, scrambled),
            "untrained": control(untrained, steps),
        },
    }
    return metrics, {"clock": pd.DataFrame({"step": steps, "predicted": predicted}), "gaps": gaps}


def _order_by_gap(cache: Cache, predicted: np.ndarray, seed: int) -> pd.DataFrame:
    """Tabulate how often disjoint pairs of entities are put in order, by their gap in cohorts."""
    steps, cohorts, rng = cache.values("last_step"), cache.cohorts, stream(seed, "pairs")
    members = [rng.permutation(np.flatnonzero(cohorts == name)) for name in np.unique(cohorts)]
    members.sort(key=lambda rows: steps[rows].mean())
    gaps = sorted({max(1, len(members) // share) for share in (24, 12, 6, 4, 3, 2)})
    table = []
    for gap in gaps:
        starts = [k for k in range(len(members) - gap) if k // gap % 2 == 0]
        pairs = [pair for k in starts for pair in zip(members[k], members[k + gap], strict=False)]
        first, second = np.array(pairs).T
        right = predicted[second] > predicted[first]
        # A pair depends on the others through the group of either of its two entities.
        sides = [None] if cache.blocks is None else [cache.blocks[first], cache.blocks[second]]
        design = sum(intervals.design_effect(right - right.mean(), side) - 1 for side in sides) + 1
        count = len(pairs) / (design * intervals.ACCURACY_INFLATION)
        estimate = intervals.proportion(right.mean(), count, len(gaps))
        table.append({"cohorts": gap, "steps": (steps[second] - steps[first]).mean(), **estimate})
    return pd.DataFrame(table)


def figures(result: Result) -> Figures:
    """Draw the accuracy under each reset, and the predicted steps with their resolution."""
    resets, clock, gaps = (result.tables[key] for key in ("resets", "clock", "gaps"))
    weights, (axes,) = panels(size=(6, 3.6))
    style.with_intervals(axes, list(resets["reset"].map(words)), resets)
    axes.set(xlabel="weights put back to the base model's", ylabel="held-out accuracy")
    style.slant(axes)
    style.chance(axes)
    time, (left, right) = panels(1, 2)
    left.scatter(clock["step"], clock["predicted"], 3, "0.7", linewidths=0, rasterized=True)
    means = clock.groupby(clock["step"].rank() * 12 // (len(clock) + 1)).mean()
    left.plot(means["step"], means["predicted"], "o-", color=COLOURS[1], label="mean")
    left.set(xlabel="step of last exposure", ylabel="predicted step, held out", title="One pass")
    left.legend()
    style.with_intervals(right, gaps["steps"].to_numpy(), gaps, fmt="o-")
    right.set(xlabel="steps between two entities", ylabel="share put in order", title="Resolution")
    style.chance(right)
    return {"resets": weights, "clock": time}


def _costs(text: str, group: str) -> Claim:
    path = f"reset.{group}"
    return Claim(
        f"The probe loses accuracy with the {text} reset to before fine-tuning",
        f"{path}.drop",
        null=0,
        applies=f"{path}.trained",
    )


def _reads(text: str, key: str) -> Claim:
    controls = ("clock.controls.shuffled", "clock.controls.untrained")
    return Claim(text, f"clock.{key}", null=0, margin=MARGIN, controls=controls)


STUDY = Study(
    question="Which weights hold the signal, and how finely can a probe tell the time?",
    needs={"resets": "d1_d2__resets", "one_pass": "one_pass", "base": "base"},
    analyse=analyse,
    claims=(
        _costs("embeddings", "embeddings"),
        _costs("attention weights", "attention"),
        _costs("MLPs", "mlp"),
        _reads(
            "A probe predicts the step that last trained on an entity (rank correlation)",
            "rank_correlation",
        ),
        _reads(
            "That holds too among entities from after the first quarter of training",
            "after_first_quarter",
        ),
    ),
    leads=("reset.embeddings.drop", "reset.mlp.drop", "clock.rank_correlation"),
    figures=figures,
    place=12,
)
