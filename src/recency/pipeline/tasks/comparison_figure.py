"""Draw the figures of `recency compare`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recency.evidence.seeds import over_seeds
from recency.figures.standard import pairwise_panel
from recency.figures.style import COLOURS, Figures, panels
from recency.pipeline.tasks.compare import Group


def comparison(groups: Sequence[Group], metrics: Sequence[str]) -> Figures:
    """Draw each group's mean and interval for each metric, with every seed as a point above it.

    If the runs have `pairwise` accuracies, a second figure shows each group's mean of them.
    """
    labels = ["\n".join(f"{k}={v}" for k, v in group.setting.items()) for group in groups]
    height = 1.5 + len(groups) * (0.3 + 0.15 * len(groups[0].setting))
    figure, all_axes = panels(len(metrics), 1, (7, height))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for place, group in enumerate(groups):
            values = list(group.values(metric).values())
            mean = over_seeds(values)
            reach = np.nan_to_num(mean["ci_high"] - mean["value"])
            axes.errorbar(mean["value"], place, xerr=reach, fmt="D", capsize=3, color=COLOURS[0])
            axes.plot(values, [place - 0.2] * len(values), "o", color="0.4", ms=4, alpha=0.7)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=metric, ylim=(len(labels) - 0.5, -0.5))
    all_axes[0].set_title("Each seed, and the mean with its 95% interval")
    by_group = [[run.metrics.get("pairwise") for run in group.runs.values()] for group in groups]
    if not by_group[0][0]:
        return {"comparison": figure}
    matrices, all_axes = panels(1, len(groups))
    for axes, label, pairs in zip(all_axes, labels, by_group, strict=True):
        rows = [(*pair.split("_"), value) for pair, value in pd.DataFrame(pairs).mean().items()]
        pairwise_panel(axes, pd.DataFrame(rows, columns=["early", "late", "accuracy"]), label)
    return {"comparison": figure, "pairwise": matrices}
