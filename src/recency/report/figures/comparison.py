"""Figures of `recency compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from recency.report.claims import look_up
from recency.report.figures.order import pairwise_panel
from recency.report.figures.style import Figures, panels


def comparison(
    table: pd.DataFrame, metric: str, groups: Sequence[tuple[Mapping[str, str], Sequence[Any]]]
) -> Figures:
    labels = [
        "\n".join(f"{key}={value}" for key, value in setting.items()) for setting, _ in groups
    ]
    figure, (axes,) = panels(size=(7, 1.3 + len(groups) * (0.3 + 0.15 * len(groups[0][0]))))
    reach = (table["ci_high"] - table["mean"]).fillna(0)
    axes.errorbar(table["mean"], range(len(table)), xerr=reach, fmt="o", capsize=3)
    for place, (_, runs) in enumerate(groups):
        values = [look_up(run.metrics, metric) for run in runs]
        axes.plot(values, [place + 0.15] * len(values), "|", color="0.4")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=metric, ylim=(len(labels) - 0.5, -0.5), title="Mean over seeds, 95% interval")
    if "pairwise" not in groups[0][1][0].metrics:
        return {"comparison": figure}
    matrices, all_axes = panels(1, len(groups))
    for axes, label, (_, runs) in zip(all_axes, labels, groups, strict=True):
        means = pd.DataFrame(run.metrics["pairwise"] for run in runs).mean()
        rows = [(*pair.split("_"), value) for pair, value in means.items()]
        pairwise_panel(axes, pd.DataFrame(rows, columns=["early", "late", "accuracy"]), label)
    return {"comparison": figure, "pairwise": matrices}
