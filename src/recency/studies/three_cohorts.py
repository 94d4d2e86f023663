"""Does any pair's probe order three cohorts, and where do unseen entities fall?

This repeats the paper's Figures 5 to 7.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.order import describe_order, order_claims, order_found
from recency.evidence.results import Result
from recency.figures import style
from recency.figures.standard import projections
from recency.figures.style import Figures, panels, words
from recency.probes.grid import KINDS, Prober
from recency.studies.cells import CHOSEN, at_chosen_cell

_KEPT = ("order", "smallest_gap", "last_gap", "older_gap")
Describe = Callable[..., dict[str, Any]]


def analyse(prober: Prober, after_d3: Cache, before_d3: Cache) -> Result:
    """Score all three cohorts with the probe of each pair, before and after D3 is trained."""
    fixed: dict[str, Any] = {}
    chosen: dict[str, Any] = {}
    final: dict[str, list[Describe]] = {kind: [] for kind in (*KINDS, CHOSEN)}
    tables = []
    moments = {
        "after_d3": (after_d3, ["D1", "D2", "D3"]),
        "before_d3": (before_d3, ["D3", "D1", "D2"]),  # never seen, seen long ago, seen lately
    }
    for moment, (cache, expected) in moments.items():
        cohorts, column = cache.cohorts, cache.column(cache.require_fixed_cell())
        named = style.mark_unseen(cohorts, ["D3"] if moment == "before_d3" else [])
        for early, late in combinations(expected, 2):
            task, pair = prober.task(cache, early, late), f"{early}_{late}"
            grid = prober.changed(kind="logistic").grid(cache, task)
            scored = {
                kind: prober.changed(kind=kind).cross_validate(column, task) for kind in KINDS
            }
            for kind, scores in {**scored, CHOSEN: grid.nested_scores}.items():
                describe = partial(
                    describe_order, scores, cohorts, expected, (early, late), cache.blocks
                )
                if moment == "after_d3":
                    final[kind].append(describe)
                order = {key: value for key, value in describe().items() if key in _KEPT}
                if kind == CHOSEN:
                    orders = chosen.setdefault(moment, {}).setdefault("logistic", {})
                    orders[pair] = {**order, "probe": grid.headline()}
                else:
                    fixed.setdefault(moment, {}).setdefault(kind, {})[pair] = order
                label = f"{early} vs {late}"
                tables.append(projections(scores, named, moment=moment, kind=kind, probe=label))
    metrics = {
        **fixed,
        **_of_every_probe(final["logistic"]),
        "difference_of_means": _of_every_probe(final["difference_of_means"]),
        CHOSEN: {**chosen, **_of_every_probe(final[CHOSEN])},
    }
    return Result(metrics, {"projections": pd.concat(tables)})


def _of_every_probe(probes: Sequence[Describe]) -> dict[str, Any]:
    """Return each gap under the probe for which it is least."""

    def least(key: str) -> intervals.Estimate:
        return intervals.weakest(lambda tests: [describe(tests)[key] for describe in probes])

    return {
        "smallest_gap_of_any_probe": least("smallest_gap"),
        "every_probe": {key: least(key) for key in ("last_gap", "older_gap")},
    }


def headline(metrics: Mapping[str, Any]) -> str:
    """Say which part of the order holds after D3, at each of the two cells."""
    chosen, fixed = (
        order_found(part["after_d3"]["logistic"]["D1_D3"], "D3", "D1 looks earlier than D2")
        for part in (metrics[CHOSEN], metrics)
    )
    return (
        f"The probe is fitted on D1 and D3. At the best layer and token, {chosen}. At the paper's "
        f"layer and token, {fixed}."
    )


def figures(result: Result) -> Figures:
    """Draw the density of each cohort's scores under each probe, before and after D3."""
    drawn = {}
    for moment, table in result.tables["projections"].groupby("moment"):
        figure, all_axes = panels(3, 3, (3.4, 2.6))
        parts = table.groupby(["kind", "probe"], sort=False)
        ordered = sorted(parts, key=lambda item: [CHOSEN, *KINDS].index(item[0][0]))
        for axes, ((kind, probe), part) in zip(all_axes, ordered, strict=True):
            style.densities(axes, part, f"{probe}, {words(kind)}")
        figure.suptitle(
            "After D1, D2, D3" if moment == "after_d3" else "After D1, D2; D3 never seen"
        )
        drawn[str(moment)] = figure
    return drawn


_AFTER = ("D3 looks the latest", "D1 looks earlier than D2")
_CLAIMS = (
    *order_claims("On a probe that is fitted on D1 and D3, ", "after_d3.logistic.D1_D3", *_AFTER),
    *order_claims("Whichever two cohorts the probe is fitted on, ", "every_probe", *_AFTER),
    *order_claims(
        "Before D3 is trained, ",
        "before_d3.logistic.D1_D2",
        "D2 looks the latest",
        "the unseen D3 looks earlier than D1",
    ),
)
STUDY = Study(
    question="Does a probe of two cohorts put three in order, and where do unseen entities fall?",
    needs={"after_d3": "three_d3", "before_d3": "three_d2"},
    analyse=analyse,
    claims=(
        *at_chosen_cell(_CLAIMS, same_paper=True),
        *_CLAIMS,
        *order_claims(
            "Along the difference of any two cohorts' means, ",
            "difference_of_means.every_probe",
            *_AFTER,
        ),
    ),
    headline=headline,
    leads=("every_probe.last_gap", "every_probe.older_gap", "before_d3.logistic.D1_D2.older_gap"),
    figures=figures,
    place=3,
    needs_direction=True,
)
