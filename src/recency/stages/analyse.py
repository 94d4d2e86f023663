"""Caches and measurements -> results/<study>. Needs no model."""

from importlib import import_module

from recency import layout
from recency.activations.cache import Cache
from recency.files import versions
from recency.measurements.arrays import load_arrays
from recency.probes.grid import Prober
from recency.recipe.catalogue import STUDIES, find_study, stamp
from recency.recipe.schema import load_recipe
from recency.studies.result import Result, save_result


def run(name: str) -> None:
    recipe = load_recipe()
    study = find_study(recipe, name)
    caches = [Cache.open(layout.cache_path(cache)) for cache in study.caches]
    arrays = [load_arrays(layout.MEASUREMENTS / f"{part}.npz") for part in study.measurements]
    prober = Prober(recipe.probe, recipe.seed, recipe.compute.device, recipe.compute.scheduler)
    module = import_module(f"recency.studies.{name if name in STUDIES else 'history'}")
    result = module.run(prober, *caches, *arrays)
    made_with = caches[0].data.attrs["versions"] if caches else versions()
    stamped = {**result.metrics, "stamp": {**stamp(recipe, name), "versions": made_with}}
    save_result(Result(stamped, result.tables), layout.RESULTS / name)
