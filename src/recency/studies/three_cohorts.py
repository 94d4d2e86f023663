"""Does any pair's probe order three cohorts, and where do unseen entities fall?

This repeats the paper's Figures 5 to 7.
"""

from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.order import describe_order, gap_claim
from recency.figures import style
from recency.figures.standard import projections
from recency.figures.style import Figures, panels, words
from recency.probes.grid import KINDS, Prober
from recency.recipe.declarations import Study
from recency.recipe.results import Result


def analyse(prober: Prober, after_d3: Cache, before_d3: Cache) -> Result:
    """Score all three cohorts with the probe of each pair, before and after D3 is trained."""
    metrics: dict[str, Any] = {}
    tables, probes = [], []
    moments = {
        "after_d3": (after_d3, ["D1", "D2", "D3"]),
        "before_d3": (before_d3, ["D3", "D1", "D2"]),  # never seen, seen long ago, seen lately
    }
    for moment, (cache, expected) in moments.items():
        cohorts, column = cache.cohorts, cache.column(cache.require_fixed_cell())
        named = style.mark_unseen(cohorts, ["D3"] if moment == "before_d3" else [])
        for early, late in combinations(expected, 2):
            task = prober.task(cache, early, late)
            for kind in KINDS:
                scores = prober.of_kind(kind).cross_validate(column, task)
                describe = partial(
                    describe_order, scores, cohorts, expected, (early, late), cache.blocks
                )
                if (moment, kind) == ("after_d3", "logistic"):
                    probes.append(describe)
                order = {key: describe()[key] for key in ("order", "smallest_gap")}
                metrics.setdefault(moment, {}).setdefault(kind, {})[f"{early}_{late}"] = order
                label = f"{early} vs {late}"
                tables.append(projections(scores, named, moment=moment, kind=kind, probe=label))
    metrics["smallest_gap_of_any_probe"] = intervals.weakest(
        lambda tests: [describe(tests)["smallest_gap"] for describe in probes]
    )
    return Result(metrics, {"projections": pd.concat(tables)})


def figures(result: Result) -> Figures:
    """Draw the density of each cohort's scores under each probe, before and after D3."""
    drawn = {}
    for moment, table in result.tables["projections"].groupby("moment"):
        figure, all_axes = panels(2, 3, (3.4, 2.6))
        parts = table.groupby(["kind", "probe"], sort=False)
        ordered = sorted(parts, key=lambda item: item[0][0] != "logistic")
        for axes, ((kind, probe), part) in zip(all_axes, ordered, strict=True):
            style.densities(axes, part, f"{probe}, {words(kind)}")
        figure.suptitle(
            "After D1, D2, D3" if moment == "after_d3" else "After D1, D2; D3 never seen"
        )
        drawn[str(moment)] = figure
    return drawn


STUDY = Study(
    question="Does any pair's probe order three cohorts, and where do unseen entities fall?",
    needs={"after_d3": "three_d3", "before_d3": "three_d2"},
    analyse=analyse,
    claims=(
        gap_claim("Every pair's probe orders all three cohorts", "smallest_gap_of_any_probe"),
        gap_claim(
            "The probe of D1 against D3 orders all three cohorts",
            "after_d3.logistic.D1_D3.smallest_gap",
        ),
        gap_claim("Never-seen D3 falls before D1 and D2", "before_d3.logistic.D1_D2.smallest_gap"),
    ),
    figures=figures,
    place=3,
)
