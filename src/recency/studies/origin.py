"""Which weights hold the signal, and how finely does the model tell time?"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from recency.activations.cache import Cache
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.probes.ridge import nested_predictions
from recency.probes.splits import make_folds
from recency.seeds import stream
from recency.studies.result import Result


def run(prober: Prober, resets: Cache, one_pass: Cache, base: Cache) -> Result:
    task = prober.task(resets.cohorts, "D1", "D2")
    scores = {
        group: prober.grid(resets.at(reset=group), task).nested_scores
        for group in resets.values("reset")
    }
    groups = {
        group: {
            "accuracy": task.accuracy(own),
            "drop": intervals.advantage(task, scores["nothing"], own, len(scores) - 1),
        }
        for group, own in scores.items()
        if group != "nothing"
    }
    accuracies = [{"reset": g, **intervals.accuracy(task, own)} for g, own in scores.items()]
    clock, tables = _clock(prober, one_pass, base)
    intact = intervals.accuracy(task, scores["nothing"])
    metrics = {"intact": intact, "reset": groups, "clock": clock}
    return Result(metrics, {"resets": pd.DataFrame(accuracies), **tables})


def _clock(
    prober: Prober, cache: Cache, base: Cache
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    cache.require_same_entities(base)
    steps = cache.values("last_step").astype(float)
    folds = make_folds(cache.cohorts, prober.seed)
    predicted = nested_predictions(cache, steps, folds)
    scrambled = stream(prober.seed, "shuffled steps").permutation(steps)
    later = steps > np.quantile(steps, 0.25)
    gaps = _order_by_gap(cache, predicted, prober.seed)
    unresolved = gaps.loc[gaps["ci_low"] <= 0.5, "steps"].max()
    metrics = {
        "steps": int(steps.max()) + 1,
        "rank_correlation": _correlation(predicted, steps),
        # The very first steps may leave a mark of their own, which would be no clock.
        "after_first_quarter": _correlation(predicted[later], steps[later]),
        "error_steps": np.abs(predicted - steps).mean(),
        "error_steps_of_guessing": np.abs(steps - np.median(steps)).mean(),
        "resolution_steps": gaps.loc[~(gaps["steps"] <= unresolved), "steps"].min(),
        "controls": {
            "shuffled": _correlation(nested_predictions(cache, scrambled, folds), scrambled, 2),
            "untrained": _correlation(nested_predictions(base, steps, folds), steps, 2),
        },
    }
    return metrics, {"clock": pd.DataFrame({"step": steps, "predicted": predicted}), "gaps": gaps}


def _correlation(predicted: np.ndarray, steps: np.ndarray, tests: int = 1) -> intervals.Estimate:
    """Spearman's, with Fisher's interval."""
    value = float(spearmanr(predicted, steps).statistic)
    half = intervals.critical(tests) * np.sqrt(intervals.SCORE_INFLATION * 1.06 / (len(steps) - 3))
    low, high = np.tanh(np.arctanh(np.clip(value, -0.999999, 0.999999)) + np.array([-half, half]))
    return {"value": value, "ci_low": low, "ci_high": high}


def _order_by_gap(cache: Cache, predicted: np.ndarray, seed: int) -> pd.DataFrame:
    """How often two entities some cohorts apart are put in the right order, over disjoint pairs."""
    steps, cohorts, rng = cache.values("last_step"), cache.cohorts, stream(seed, "pairs")
    members = [rng.permutation(np.flatnonzero(cohorts == name)) for name in np.unique(cohorts)]
    members.sort(key=lambda rows: steps[rows].mean())
    gaps = sorted({max(1, len(members) // share) for share in (24, 12, 6, 4, 3, 2)})
    table = []
    for gap in gaps:
        starts = [k for k in range(len(members) - gap) if k // gap % 2 == 0]
        pairs = [pair for k in starts for pair in zip(members[k], members[k + gap], strict=False)]
        first, second = np.array(pairs).T
        right = (predicted[second] > predicted[first]).mean()
        estimate = intervals.proportion(right, len(pairs) / intervals.ACCURACY_INFLATION, len(gaps))
        table.append({"cohorts": gap, "steps": (steps[second] - steps[first]).mean(), **estimate})
    return pd.DataFrame(table)
