"""Section 3.2, Figure 4: does training on both cohorts together erase the signal?"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Finding, Measurement, Study
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import standard, style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.settings.layers import ANCHORS
from recency.studies import explanations

_PAPER = "0.63 after 30 epochs (natural: 0.56)"


def analyse(
    prober: Prober,
    cache: Cache,
    before: Cache,
    washed: Cache,
    mixed: Cache,
    base: Cache,
    readers: Arrays,
) -> Result:
    """Follow the probe through the mixed epochs, and put the core study's questions to the last.

    Args:
        prober: The project's probe settings.
        cache: A few columns before mixed training and after each epoch of it.
        before: The whole cache after D1 and D2, before any mixed epoch.
        washed: The whole cache after the last mixed epoch.
        mixed: The control, which was mixed from the start and trained on for as long.
        base: The cache of the model before fine-tuning.
        readers: The losses and entropies after the last mixed epoch.
    """
    first, last = (probe(part, "cohort", "D1", "D2", prober=prober) for part in (before, washed))
    task, epochs = prober.task(cache, "D1", "D2"), cache.values("epoch")
    grids = [prober.grid(cache.at(epoch=epoch), task) for epoch in epochs]
    cells = pd.concat(g.table(cache).assign(epoch=e) for e, g in zip(epochs, grids, strict=True))
    by_epoch = pd.DataFrame([grid.headline() for grid in grids]).assign(epoch=epochs)
    losses = {name: cache.values(f"validation_loss_{name}") for name in ("D1", "D2")}
    metrics = {
        **explanations.explain(last, mixed, base, readers),
        "first_probe": {**first.estimate, "unchanged": first.transfer(washed)},
        "epochs": epochs[-1],
        "start": grids[0].headline(),
        "end": grids[-1].headline(),
        "change": intervals.advantage(task, grids[-1].nested_scores, grids[0].nested_scores),
        "validation_loss": {
            "softmax": cache.data.attrs["softmax"],
            **{name: {"start": loss[0], "end": loss[-1]} for name, loss in losses.items()},
        },
    }
    tables = {"cells": cells, "epochs": by_epoch.assign(**losses), "scores": last.scores}
    return Result(metrics, {**explanations.tables(last, readers), **tables})


def finding(metrics: Mapping[str, Any]) -> Finding:
    """Say which explanation the last mixed epoch supports."""
    return explanations.finding(metrics, f"after {metrics['epochs']} more epochs on both together")


def figures(result: Result) -> Figures:
    """Draw accuracy and validation losses by epoch, and the last epoch's grid and controls."""
    cells, epochs = result.tables["cells"], result.tables["epochs"]
    labels = style.token_labels(cells)
    figure, all_axes = panels(2, ANCHORS, (3.4, 2.7))
    colours = style.cohort_colours(cells["layer"].astype(str))
    for axes, (token, label) in zip(all_axes, labels.items(), strict=False):
        for layer, part in cells[cells["token"] == token].groupby("layer"):
            axes.plot(
                part["epoch"], part["accuracy"], color=colours[str(layer)], label=f"layer {layer}"
            )
        style.chance(axes)
        axes.set(title=f"token {label}", ylim=(0.44, cells["accuracy"].max() + 0.03))
    best, losses, key = all_axes[ANCHORS:]
    for axes in all_axes[len(labels) : ANCHORS]:  # Pooled tokens need one panel.
        axes.set_axis_off()
    style.with_intervals(best, epochs["epoch"].to_numpy(), epochs, fmt="o-")
    style.chance(best)
    best.set_title("At the best layer and token")
    for axes in all_axes[:-1]:
        axes.set(xlabel="mixed epochs", ylabel="held-out accuracy")
    for name in ("D1", "D2"):
        losses.plot(epochs["epoch"], epochs[name], label=name)
    softmax = result.metrics["validation_loss"]["softmax"]
    losses.set(ylabel=f"loss ({softmax} softmax)", title="Validation loss")
    losses.legend()
    key.legend(*all_axes[0].get_legend_handles_labels(), loc="upper center", title="Top row")
    key.set_axis_off()
    controls, (axes,) = panels(size=(5.5, 3.6))
    standard.control_panel(axes, result.metrics, **result.metrics["readers"])
    grid = standard.grid_figure(result.tables["grid"])
    return {"decay": figure, "grid": grid, "controls": controls}


STUDY = Study(
    question="Does mixed training erase the signal?",
    needs={
        "cache": "d1_d2_washed__epochs",
        "before": "d1_d2",
        "washed": "d1_d2_washed",
        "mixed": "mixed_washed",
        "base": "base",
        "readers": Measurement("readers", "d1_d2_washed"),
    },
    analyse=analyse,
    claims=(
        *explanations.claims("After mixed training, a probe still tells D1 from D2", _PAPER),
        Claim(
            "The probe does better than the losses and entropies (difference in accuracy)",
            "readers.both.advantage",
            null=0,
            controls=explanations.CONTROLS,
        ),
        Claim(
            "The probe from before the mixed training still scores D2 higher (AUC)",
            "first_probe.unchanged.auc",
        ),
        Claim(
            "A probe still works at the few layers and tokens that are kept after every epoch",
            "end",
            controls=explanations.CONTROLS,
            paper=_PAPER,
        ),
        Claim(
            "Mixed training weakens the probe there (change in accuracy)",
            "change",
            "below",
            0,
            paper="-0.26",
        ),
    ),
    leads=("probe", "misled", "matched"),
    figures=figures,
    headline=lambda metrics: finding(metrics).sentence,
    finding=finding,
    place=5,
)
