"""Any row of the tree: do its cohorts lie in the order of their last exposure?"""

from itertools import pairwise

from recency.activations.cache import Cache
from recency.probes.grid import Prober
from recency.studies.core import fixed_cell
from recency.studies.ordering import describe_order, projections
from recency.studies.result import Result


def run(prober: Prober, cache: Cache) -> Result:
    cohorts, names = cache.cohorts, cache.data.attrs["cohort_names"]
    turns = _last_turns(cache.data.attrs["history"])
    ranked = sorted(names, key=lambda name: turns.get(name, (-1, 0)))
    trained = [name for name in ranked if name in turns]
    # Never-seen cohorts come first, and one of them stands in when just one cohort was trained.
    early, late = (trained[0] if len(trained) > 1 else ranked[0]), trained[-1]
    grid = prober.grid(cache, prober.task(cohorts, early, late))
    expected = ranked[max(0, len(ranked) - len(trained) - 1) :]
    order = describe_order(grid.nested_scores, cohorts, expected, (early, late))
    if any(turns.get(a) == turns.get(b) for a, b in pairwise(expected)):
        # Cohorts that were last trained together have no order to be right about.
        order |= {"in_order": None, "rank_correlation": None, "smallest_gap": None}
    metrics = {
        "probe": {**grid.headline(), "early": early, "late": late},
        "fixed_cell": fixed_cell(grid, cache),
        "last_exposure": " < ".join(expected),
        **order,
    }
    spread = projections(grid.nested_scores, cohorts, probe=f"{early} vs {late}")
    return Result(metrics, {"grid": grid.table(cache), "projections": spread})


def _last_turns(history: list[dict]) -> dict[str, tuple[int, int]]:
    return {
        f"D{cohort}": (number, place if row["order"] == "sequential" else 0)
        for number, row in enumerate(history)
        for place, cohort in enumerate(row["cohorts"])
    }
