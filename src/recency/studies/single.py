"""The core question, without its controls, on one cache."""

from typing import Any

from recency.activations.cache import Cache
from recency.errors import RecencyError
from recency.probes.grid import Prober
from recency.studies.core import fixed_cell
from recency.studies.result import plain


def probe_one(prober: Prober, cache: Cache, pair: tuple[str, str] | None) -> dict[str, Any]:
    names = cache.data.attrs.get("cohort_names")
    if cache.data["resid"].ndim != 4 or len(set(cache.values("alias"))) < len(cache.cohorts):
        raise RecencyError(
            "This cache has several rows for each entity. Run the study that reads it."
        )
    if pair is None and names is None:
        raise RecencyError("Name the two cohorts with --cohorts.")
    early, late = pair or (names[0], names[-1])
    grid = prober.grid(cache, prober.task(cache.cohorts, early, late))
    headline = {**grid.headline(), "early": early, "late": late}
    return plain({"probe": headline, "fixed_cell": fixed_cell(grid, cache)})
