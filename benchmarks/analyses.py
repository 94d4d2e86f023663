"""Time each study's analysis at the paper's number of entities, on the tests' planted inputs.

Each cache is repeated up to --entities and widened with noise to --hidden features. It keeps its
four varying cells, so a real grid adds the time of `probe.py` for each further cell.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from recency.activations.cache import Cache
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.probes.grid import Prober

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.worlds import WORLDS  # noqa: E402


def enlarged(given: Any, entities: int, hidden: int) -> Any:
    """Repeat a cache's or a measurement's entities. Small arrays are about something else."""
    if isinstance(given, dict):
        return {name: enlarged(part, entities, hidden) for name, part in given.items()}
    if isinstance(given, np.ndarray) and given.ndim and len(given) >= 1000:
        return given[np.arange(entities) % len(given)]
    if not isinstance(given, Cache):
        return given
    data = given.data.isel(entity=np.arange(entities) % given.data.sizes["entity"])
    resid = np.random.default_rng(0).standard_normal((*data.resid.shape[:-1], hidden), np.float32)
    resid[..., : data.sizes["hidden"]] = data.resid.values
    return Cache(data.drop_vars("resid").assign(resid=(data.resid.dims, resid)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[n for n in study_modules() if n in WORLDS])
    parser.add_argument("--entities", type=int, default=16_000)
    parser.add_argument("--hidden", type=int, default=576)
    options, seconds = parser.parse_args(), {}
    for name in options.studies:
        inputs = enlarged(WORLDS[name][0](), options.entities, options.hidden)
        start = time.perf_counter()
        load_study(name).analyse(Prober(), **inputs)
        seconds[name] = round(time.perf_counter() - start, 1)
        print(name, seconds[name], flush=True)
    print(json.dumps({"entities": options.entities, "hidden": options.hidden, "seconds": seconds}))


if __name__ == "__main__":
    main()
