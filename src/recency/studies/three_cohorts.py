"""Figures 5 to 7: does any pair's probe order three cohorts, and where do unseen entities fall?"""

from itertools import combinations
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.probes.grid import Prober
from recency.studies.ordering import KINDS, brief, describe_order, projections
from recency.studies.result import Result


def run(prober: Prober, after_d3: Cache, before_d3: Cache) -> Result:
    metrics: dict[str, Any] = {}
    tables = []
    moments = {
        "after_d3": (after_d3, ["D1", "D2", "D3"]),
        "before_d3": (before_d3, ["D3", "D1", "D2"]),  # never seen, seen long ago, seen lately
    }
    for moment, (cache, expected) in moments.items():
        cohorts, column = cache.cohorts, cache.column(cache.require_fixed_cell())
        for early, late in combinations(expected, 2):
            task = prober.task(cohorts, early, late)
            for kind in KINDS:
                scores = prober.of_kind(kind).cross_validate(column, task)
                order = brief(describe_order(scores, cohorts, expected, (early, late)))
                metrics.setdefault(moment, {}).setdefault(kind, {})[f"{early}_{late}"] = order
                label = f"{early} vs {late}"
                tables.append(projections(scores, cohorts, moment=moment, kind=kind, probe=label))
    gaps = pd.DataFrame(part["smallest_gap"] for part in metrics["after_d3"]["logistic"].values())
    metrics["smallest_gap_of_any_probe"] = gaps.min().to_dict()
    return Result(metrics, {"projections": pd.concat(tables)})
