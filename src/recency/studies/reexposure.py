"""After training on D1, D2, D3 and D2 again, does D2 look newest? (The paper's Section 3.2.)"""

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence.order import describe_order, gap_claim
from recency.figures import standard
from recency.figures.standard import projections
from recency.figures.style import Figures
from recency.probes.grid import Prober
from recency.recipe.declarations import Study
from recency.recipe.results import Result

_ENDS = ("D1", "D3")  # the probe never sees D2, so nothing but the model can put it last


def analyse(prober: Prober, before: Cache, after: Cache) -> Result:
    """Order the cohorts along the probe of D1 against D3, before and after D2 is seen again."""
    metrics, tables = {}, []
    moments = {"before": (before, ["D1", "D2", "D3"]), "after": (after, ["D1", "D3", "D2"])}
    for moment, (cache, expected) in moments.items():
        cohorts, column = cache.cohorts, cache.column(cache.require_fixed_cell())
        scores = prober.cross_validate(column, prober.task(cache, *_ENDS))
        metrics[moment] = describe_order(scores, cohorts, expected, _ENDS, cache.blocks)
        tables.append(projections(scores, cohorts, probe=f"D1 vs D3, {moment} D2 is seen again"))
    return Result(metrics, {"projections": pd.concat(tables)})


def figures(result: Result) -> Figures:
    """Draw the density of each cohort's scores, before and after D2 is seen again."""
    return {"projections": standard.score_figure(result.tables["projections"])}


STUDY = Study(
    question="First exposure, or most recent?",
    needs={"before": "three_d3", "after": "three_d2_again"},
    analyse=analyse,
    claims=(
        gap_claim("Seen again, D2 moves past D3", "after.smallest_gap", "D1 < D3 < D2"),
        gap_claim(
            "Before it is seen again, D2 lies between D1 and D3",
            "before.smallest_gap",
            "D1 < D2 < D3",
        ),
    ),
    figures=figures,
    place=4,
)
