"""Section 3.2: after D1, D2, D3, D2, does D2 move to the recent end?"""

import pandas as pd

from recency.activations.cache import Cache
from recency.probes.grid import Prober
from recency.studies.ordering import describe_order, projections
from recency.studies.result import Result

_ENDS = ("D1", "D3")  # the probe never sees D2, so nothing but the model can put it last


def run(prober: Prober, before: Cache, after: Cache) -> Result:
    metrics, tables = {}, []
    moments = {"before": (before, ["D1", "D2", "D3"]), "after": (after, ["D1", "D3", "D2"])}
    for moment, (cache, expected) in moments.items():
        cohorts, column = cache.cohorts, cache.column(cache.require_fixed_cell())
        scores = prober.cross_validate(column, prober.task(cohorts, *_ENDS))
        metrics[moment] = describe_order(scores, cohorts, expected, _ENDS)
        tables.append(projections(scores, cohorts, probe=f"D1 vs D3, {moment} D2 is seen again"))
    return Result(metrics, {"projections": pd.concat(tables)})
