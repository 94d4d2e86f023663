"""Can a probe tell a ResNet's early classes from its late ones? (The paper's Appendix E.)"""

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes.grid import Prober
from recency.probes.nested import probe


def analyse(prober: Prober, cache: Cache) -> Result:
    """Probe held-out images for whether their class was trained early or late.

    The cache's rows are images and its aliases are their classes. A class is never on both sides of
    a split, so recognising the class does not help the probe.
    """
    classes = cache.values("alias")
    probed = probe(cache, "cohort", "D1", "D2", groups=classes, prober=prober)
    grid, task = probed.fitted, probed.fitted.task
    rows = []
    for cell in grid.cells:
        column = cache.column(cell)
        fitted = prober.fit(column, task.late, task.used[None]).scores(column[None])[0, 0]
        held_out = intervals.accuracy(task, grid.at(cell))
        rows.append({"layer": cell.layer, **held_out, "training_accuracy": task.accuracy(fitted)})
    chosen = rows[grid.cells.index(grid.usual_cell)]
    metrics = {
        "classes": len(np.unique(classes)),
        "probe": {
            **intervals.accuracy(task, grid.nested_scores),
            "layer": chosen["layer"],
            "training_accuracy": chosen["training_accuracy"],
        },
        **probed.controls(),
        "classification": cache.data.attrs["classification"],
    }
    return Result(metrics, {"layers": pd.DataFrame(rows)})


def figures(result: Result) -> Figures:
    """Draw the probe's accuracy at each block, on held-out classes and on its training classes."""
    table = result.tables["layers"]
    figure, (axes,) = panels(size=(5.5, 3.4))
    style.with_intervals(axes, table["layer"].to_numpy(), table, label="held-out classes")
    axes.plot(table["layer"], table["training_accuracy"], "s--", ms=4, label="training classes")
    axes.set(xlabel="block", ylabel="probe accuracy", title="ResNet-26: early or late class?")
    style.chance(axes)
    axes.legend()
    return {"layers": figure}


STUDY = Study(
    question="Does a ResNet show which classes it learned first?",
    needs={"cache": "resnet"},
    analyse=analyse,
    claims=(Claim("A probe on a ResNet stays at chance", "probe", "at", paper="0.5"),),
    figures=figures,
    place=10,
    needs_direction=True,
)
