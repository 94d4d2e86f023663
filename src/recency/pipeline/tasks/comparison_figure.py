"""Draw the figures of `recency compare`."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from recency.evidence.verdicts import look_up
from recency.figures import style
from recency.figures.standard import pairwise_panel
from recency.pipeline.tasks.compare import Group, is_share
from recency.plumbing.errors import RecencyError

_RATES = ("lr", "embedding_lr_scale", "weight_decay", "C")


def comparison(
    groups: Sequence[Group], metrics: Sequence[str], across: str | None = None
) -> style.Figures:
    """Draw each metric against the setting `across`, with any controls and a line at chance.

    If the runs have `pairwise` accuracies, a second figure shows each group's mean of them.
    """
    figure, all_axes = style.panels(len(metrics), 1, (5.2, 3.4))
    for axes, metric in zip(all_axes, metrics, strict=True):
        _panel(axes, groups, metric, across)
    all_axes[0].set_title("Means with 95% intervals over seeds; dots are single seeds")
    by_group = [[run.metrics.get("pairwise") for run in group.runs.values()] for group in groups]
    if not by_group[0][0]:
        return {"comparison": figure}
    matrices, all_axes = style.panels(1, len(groups))
    for axes, group, pairs in zip(all_axes, groups, by_group, strict=True):
        rows = [(*pair.split("_"), value) for pair, value in pd.DataFrame(pairs).mean().items()]
        pairwise_panel(
            axes, pd.DataFrame(rows, columns=["early", "late", "accuracy"]), _label(group)
        )
    return {"comparison": figure, "pairwise": matrices}


def _label(group: Group) -> str:
    return textwrap.fill(group.label, 32, max_lines=4)


def _panel(axes: Axes, groups: Sequence[Group], metric: str, across: str | None) -> None:
    """The horizontal axis is by default the first numeric setting. The others name the curves."""
    settings = pd.DataFrame([group.setting for group in groups])
    numbers = settings.apply(pd.to_numeric, errors="coerce").dropna(axis=1)
    if across and across not in settings:
        raise RecencyError(f"The runs do not differ in {across}. Choose {', '.join(settings)}.")
    across = across or next((key for key in numbers if numbers[key].nunique() > 1), None)
    others = settings.drop(columns=across).to_dict("records") if across else []
    alone = ["probe" if metric == "probe.accuracy" else ""] * len(groups)
    names = np.array([", ".join(f"{k}={v}" for k, v in row.items()) for row in others] or alone)
    if across and across in numbers:
        x, line = numbers[across].to_numpy(), "-"
        is_rate = across.rpartition(".")[2] in _RATES
        axes.set_xscale("log" if x.min() > 0 and (is_rate or x.max() >= 10 * x.min()) else "linear")
        axes.set_xticks(np.unique(x), [f"{value:g}" for value in np.unique(x)])
        axes.minorticks_off()
    else:
        x, labels = pd.factorize(settings[across] if across else pd.Series(map(_label, groups)))
        line = ""
        axes.set_xticks(range(len(labels)), list(labels))
        axes.set_xlim(-0.5, len(labels) - 0.5)
        style.slant(axes)
    axes.set_xlabel(across or "")
    means = pd.DataFrame([group.estimate(metric) for group in groups])
    for name, colour in style.label_colours(names).items():
        own = [at for at in np.argsort(x) if names[at] == name]
        look = {"fmt": f"D{line}", "color": colour, "label": textwrap.fill(name, 32, max_lines=4)}
        style.with_intervals(axes, x[own], means.iloc[own], "value", **look)
        for at in own:
            values = list(groups[at].values(metric).values())
            axes.plot([x[at]] * len(values), values, ".", color=colour, alpha=0.6)
    runs = [run.metrics for group in groups for run in group.runs.values()]
    controls = runs[0].get("controls") or {} if metric == "probe.accuracy" else {}
    for name, marker in zip(controls, "xo+s^v", strict=False):
        key = f"controls.{name}.accuracy"
        if all(look_up(run, key) is not None for run in runs):
            heights = [group.estimate(key)["value"] for group in groups]
            axes.plot(x, heights, marker, color="0.4", mfc="none", ms=5, label=f"control: {name}")
    if is_share(metric):
        style.chance(axes)
    axes.set_ylabel("held-out accuracy" if metric == "probe.accuracy" else metric)
    style.legend_beside(axes)
