"""Appendix E: can a probe tell a ResNet's early classes from its late ones?"""

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.recipe.declarations import Study
from recency.recipe.results import Result


def analyse(prober: Prober, cache: Cache) -> Result:
    """Rows are images and aliases are classes. A class is never on both sides of a split."""
    classes = cache.values("alias")
    found = probe(cache, "cohort", "D1", "D2", groups=classes, prober=prober)
    grid, task = found.fitted, found.fitted.task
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
        **found.controls(),
        "classification": cache.data.attrs["classification"],
    }
    return Result(metrics, {"layers": pd.DataFrame(rows)})


def figures(result: Result) -> Figures:
    """The probe's accuracy by block."""
    table = result.tables["layers"]
    figure, (axes,) = panels(size=(5.5, 3.4))
    style.with_intervals(axes, table["layer"].to_numpy(), table, label="held-out classes")
    axes.plot(table["layer"], table["training_accuracy"], "s--", ms=4, label="training classes")
    axes.set(xlabel="block", ylabel="probe accuracy", title="ResNet-26: early or late class?")
    style.chance(axes)
    axes.legend()
    return {"layers": figure}


STUDY = Study(
    question="Does a ResNet date its classes?",
    needs={"cache": "resnet"},
    analyse=analyse,
    claims=(Claim("A probe on a ResNet stays at chance", "probe", "at", paper="0.5"),),
    figures=figures,
    place=10,
)
