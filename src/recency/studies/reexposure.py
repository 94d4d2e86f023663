"""After training on D1, D2, D3 and D2 again, does D2 look newest? (The paper's Section 3.2.)"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence.declarations import Study
from recency.evidence.order import describe_order, order_claims, order_found
from recency.evidence.results import Result
from recency.evidence.verdicts import UNTESTED
from recency.figures import standard
from recency.figures.standard import projections
from recency.figures.style import Figures
from recency.probes.applied import apply_probe
from recency.probes.grid import Grid, Prober
from recency.studies.cells import CHOSEN, at_chosen_cell

_ENDS = ("D1", "D3")  # the probe never sees D2, so nothing but the model can put it last
_MOMENTS = {
    "before": ("before D2 is seen again", ["D1", "D2", "D3"]),
    "after": ("after, a new probe", ["D1", "D3", "D2"]),
    "unchanged": ("after, the earlier probe", ["D1", "D3", "D2"]),
}


def analyse(prober: Prober, before: Cache, after: Cache) -> Result:
    """Order the cohorts along the probe of D1 against D3, before and after D2 is seen again.

    Afterwards D1 and D3 are both old, and a new probe may hardly tell them apart. So the earlier
    probe is applied too, unchanged.
    """
    before.require_same_entities(after)
    fixed, task = [before.require_fixed_cell()], prober.task(before, *_ENDS)
    grids = prober.grid(before, task), prober.grid(after, task)
    tables = []

    def orders(cell: str, first: Grid, second: Grid) -> dict[str, Any]:
        scored = {
            "before": first.nested_scores,
            "after": second.nested_scores,
            "unchanged": apply_probe(prober, first, before, after).standardised(),
        }
        metrics = {}
        for moment, (label, expected) in _MOMENTS.items():
            scores, cohorts = scored[moment], before.cohorts
            metrics[moment] = describe_order(scores, cohorts, expected, _ENDS, before.blocks)
            tables.append(projections(scores, cohorts, cell=cell, probe=f"D1 vs D3, {label}"))
        metrics["before"]["probe"], metrics["after"]["probe"] = first.headline(), second.headline()
        return metrics

    metrics = orders("fixed_cell", *(grid.among(fixed) for grid in grids))
    metrics[CHOSEN] = orders(CHOSEN, *grids)
    return Result(metrics, {"projections": pd.concat(tables)})


def headline(metrics: Mapping[str, Any]) -> str:
    """Say which part of the new order the earlier probe shows, at each of the two cells."""
    chosen, fixed = (
        order_found(part["unchanged"], "D2", "D1 looks earlier than D3")
        for part in (metrics[CHOSEN], metrics)
    )
    return (
        "D2 was seen again, and is read by the probe from before that. At the best layer and "
        f"token, {chosen}. At the paper's layer and token, {fixed}."
    )


def figures(result: Result) -> Figures:
    """Draw the density of each cohort's scores, before and after D2 is seen again."""
    table = result.tables["projections"]
    at_chosen = table["cell"] == CHOSEN
    return {
        "projections": standard.score_figure(table[~at_chosen]),
        CHOSEN: standard.score_figure(table[at_chosen]),
    }


_AGAIN = ("D2 looks the latest once it is seen again", "D1 then looks earlier than D3")
_CLAIMS = (
    *order_claims("On the probe from before D2 was repeated, ", "unchanged", *_AGAIN, UNTESTED),
    *order_claims("On a new probe, ", "after", *_AGAIN, "D1 < D3 < D2"),
    *order_claims(
        "Before D2 is seen again, ",
        "before",
        "D3 looks the latest",
        "D1 looks earlier than D2",
        "D1 < D2 < D3",
    ),
)
STUDY = Study(
    question="If a cohort is trained on again, does it then look like the latest?",
    needs={"before": "three_d3", "after": "three_d2_again"},
    analyse=analyse,
    claims=(*at_chosen_cell(_CLAIMS, same_paper=True), *_CLAIMS),
    headline=headline,
    leads=("after.last_gap", "after.older_gap", "unchanged.last_gap"),
    figures=figures,
    place=4,
    needs_direction=True,
)
