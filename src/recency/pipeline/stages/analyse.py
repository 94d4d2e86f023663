"""Turn a study's caches and measurements into results/<study>, without loading a model."""

from collections.abc import Mapping
from typing import Any

from recency.activations.cache import Cache
from recency.evidence import doses
from recency.evidence.results import Result, save_result
from recency.evidence.verdicts import holds, look_up
from recency.measurements.arrays import load_arrays
from recency.pipeline import chain, layout, outputs
from recency.pipeline.graph import Graph
from recency.pipeline.recipe.catalogue import blamed, load_study
from recency.pipeline.recipe.resolve import as_declared, built_in
from recency.plumbing.files import replacing, write_json
from recency.plumbing.manifests import ORIGIN_FILE, versions
from recency.probes.grid import Prober


def run(name: str) -> None:
    """Answer the study's question, and stamp the answer."""
    with chain.making(Graph.analysis, name, study=name) as job:
        result = _answer(name, job.graph)
        with blamed(name), replacing(layout.RESULTS / name) as draft:
            save_result(result, draft)
            write_json(draft / ORIGIN_FILE, job.origin)
            outputs.list_files(draft)


def _answer(name: str, graph: Graph) -> Result:
    recipe, outline, study = graph.recipe, graph.outlines[name], load_study(name, graph.recipe)
    opened = {key: Cache.open(layout.cache_path(cache)) for key, cache in outline.caches.items()}
    caches = {key: Cache(cache.data, pool=recipe.probe.pool) for key, cache in opened.items()}
    measured = outline.measurements.items()
    arrays = {key: load_arrays(layout.measurement_path(*parts)) for key, parts in measured}
    made_with = next((cache.data.attrs["versions"] for cache in caches.values()), versions())
    stamp = {**graph.stamp(name), "versions": made_with}
    if recipe.data.aliases == "none" and outline.uses_language:
        stamp["subjects"] = "documents" if recipe.data.documents else "names"
    prober = Prober(recipe.probe, recipe.seed, recipe.compute.device, recipe.compute.scheduler)
    with blamed(name):
        result = study.analyse(prober, **caches, **arrays)
        if not isinstance(result, Result):
            raise TypeError("analyse should return a recency.Result")
        for claim in study.claims:
            if claim.concerns([result.metrics]):
                _check_keys(claim.keys, result.metrics)
    metrics, design = result.metrics, as_declared(recipe, outline.checkpoints)
    if found := doses.departure(recipe, design, outline.trains(recipe), built_in()["controls"]):
        metrics = doses.confounded(metrics, *found)
    return Result({**metrics, "stamp": stamp}, result.tables)


def _check_keys(keys: list[str], metrics: Mapping[str, Any]) -> None:
    """Refuse a claim whose `keys` the metrics lack, since it would read as too few to measure.

    A null on the way to a key does mean that there were too few, and passes.
    """
    for key in keys:
        if not holds(metrics, key):
            raise ValueError(f"a claim reads {key}, which analyse's metrics lack")
    estimate = look_up(metrics, keys[0])
    if estimate is not None and not (isinstance(estimate, Mapping) and "ci_low" in estimate):
        raise ValueError(f"a claim reads {keys[0]}, which has no interval: ci_low and ci_high")
