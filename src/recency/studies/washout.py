"""Section 3.2, Figure 4: does training on both cohorts together erase the signal?"""

import pandas as pd

from recency.activations.cache import Cache
from recency.probes import intervals
from recency.probes.grid import Prober
from recency.studies.result import Result


def run(prober: Prober, cache: Cache) -> Result:
    task, epochs = prober.task(cache.cohorts, "D1", "D2"), cache.values("epoch")
    grids = [prober.grid(cache.at(epoch=epoch), task) for epoch in epochs]
    cells = pd.concat(g.table(cache).assign(epoch=e) for e, g in zip(epochs, grids, strict=True))
    by_epoch = pd.DataFrame([grid.headline() for grid in grids]).assign(epoch=epochs)
    losses = {name: cache.values(f"validation_loss_{name}") for name in ("D1", "D2")}
    metrics = {
        "epochs": epochs[-1],
        "start": grids[0].headline(),
        "end": grids[-1].headline(),
        "change": intervals.advantage(task, grids[-1].nested_scores, grids[0].nested_scores),
        "validation_loss": {
            "softmax": cache.data.attrs["softmax"],
            **{name: {"start": loss[0], "end": loss[-1]} for name, loss in losses.items()},
        },
    }
    return Result(metrics, {"cells": cells, "epochs": by_epoch.assign(**losses)})
