"""Section 3.2, Figure 4: does training on both cohorts together erase the signal?"""

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes.grid import Prober
from recency.recipe.declarations import Study
from recency.recipe.results import Result


def analyse(prober: Prober, cache: Cache) -> Result:
    """The nested accuracy before mixed training and after each epoch of it."""
    task, epochs = prober.task(cache, "D1", "D2"), cache.values("epoch")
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


def figures(result: Result) -> Figures:
    """Accuracy and validation losses by epoch."""
    cells, epochs = result.tables["cells"], result.tables["epochs"]
    labels = style.token_labels(cells)
    figure, all_axes = panels(2, len(labels), (3.4, 2.7))
    colours = style.cohort_colours(cells["layer"].astype(str))
    for axes, (token, label) in zip(all_axes, labels.items(), strict=False):
        for layer, part in cells[cells["token"] == token].groupby("layer"):
            axes.plot(
                part["epoch"], part["accuracy"], color=colours[str(layer)], label=f"layer {layer}"
            )
        style.chance(axes)
        axes.set(title=f"token {label}", ylim=(0.44, cells["accuracy"].max() + 0.03))
    best, losses, key = all_axes[len(labels) :]
    style.with_intervals(best, epochs["epoch"].to_numpy(), epochs, fmt="o-")
    style.chance(best)
    best.set_title("Cell chosen by nested cross-validation")
    for axes in all_axes[:-1]:
        axes.set(xlabel="mixed epochs", ylabel="held-out accuracy")
    for name in ("D1", "D2"):
        losses.plot(epochs["epoch"], epochs[name], label=name)
    softmax = result.metrics["validation_loss"]["softmax"]
    losses.set(ylabel=f"loss ({softmax} softmax)", title="Validation loss")
    losses.legend()
    key.legend(*all_axes[0].get_legend_handles_labels(), loc="upper center", title="Top row")
    key.set_axis_off()
    return {"decay": figure}


STUDY = Study(
    question="Does mixed training erase the signal?",
    needs={"cache": "d1_d2_washed__epochs"},
    analyse=analyse,
    claims=(
        Claim(
            "The signal survives mixed training",
            "end",
            paper="0.63 after 30 epochs (natural: 0.56)",
        ),
        Claim("It weakens (change in accuracy)", "change", "below", 0, paper="-0.26"),
    ),
    figures=figures,
    place=5,
)
