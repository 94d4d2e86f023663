"""Draw an audit's figures from its tables."""

import pandas as pd
from matplotlib.figure import Figure

from recency.auditing.exploring import Clock, clock, trend
from recency.auditing.verdicts.keeping import EVERY
from recency.auditing.verdicts.ordering import READERS
from recency.evidence.results import Result
from recency.figures import style
from recency.figures.standard import grid_figure

_MOST_LEVELS = 7  # of one covariate in one panel; the tables have them all


def draw(result: Result, order: list[str]) -> style.Figures:
    """Return each figure that the audit's tables allow, by name. `order` lists the cohorts."""
    tables, figures, axis = result.tables, {}, clock(result, order)
    if "grid" in tables:
        figures["grid"] = grid_figure(tables["grid"])
        figures["scores"], (axes,) = style.panels(size=(6, 3.4))
        style.densities(axes, tables["scores"], "Each item's score on the probe", order)
    if reader := result.metrics["verdict"].get("order_reader"):
        figures["order"] = _order_figure(tables["scores"], reader, axis, order)
    if "checkpoints" in tables:
        figures["checkpoints"] = _series_figure(tables["checkpoints"], order)
    if "imprint" in tables:
        figures["imprint"] = _imprint_figure(tables["imprint"], axis.dated)
    if "profile" in tables:
        figures["profile"] = _profile_figure(tables["profile"], tables.get("retention"))
    return figures


def _imprint_figure(table: pd.DataFrame, dated: bool) -> Figure:
    table = table.assign(time=pd.to_datetime(table["time"], unit="s")) if dated else table
    names = list(dict.fromkeys(table["covariate"]))
    figure, panels = style.panels(len(names), 1, (6, 3.2), sharex=True)
    for axes, name in zip(panels, names, strict=True):
        rows = table[table["covariate"] == name]
        for level in rows.groupby("level")["documents"].sum().nlargest(_MOST_LEVELS).index:
            part = rows[rows["level"] == level]
            style.with_intervals(
                axes, part["time"].to_numpy(), part, "value", fmt="o-", label=level
            )
        style.chance(axes, 0)
        axes.set(ylabel="imprint, nats a token", title=f"By {name}")
        if name != EVERY:
            style.legend_beside(axes)
    panels[0].set_title("What the model kept, beyond never-trained documents")
    panels[-1].set_xlabel(
        f"{'date' if dated else 'step'} of the last exposure (bars: 95% intervals)"
    )
    whole = table[table["covariate"] == EVERY]
    if whole["lr"].notna().all():
        twin = panels[0].twinx()
        twin.plot(whole["time"], whole["lr"], "--", color="0.4")
        twin.set(ylabel="learning rate (dashed)", ylim=(0, None))
        twin.spines["right"].set_visible(True)
    return figure


def _profile_figure(profile: pd.DataFrame, retention: pd.DataFrame | None) -> Figure:
    figure, panels = style.panels(1, 1 + (retention is not None), (5, 3.6))
    whole = profile[profile["covariate"] == EVERY]
    cells = whole.pivot(index="trained", columns="measured", values="value")
    style.heat_map(panels[0], cells, "nats a token")
    panels[0].set(xlabel="step measured", ylabel="trained by step", title="The effect of training")
    if retention is not None:
        groups = retention.groupby(["covariate", "level"], sort=False)
        for (name, level), part in list(groups)[:_MOST_LEVELS]:
            label = EVERY if name == EVERY else f"{name}: {level}"
            style.with_intervals(
                panels[1], part["age"].to_numpy(), part, "value", fmt="o-", label=label
            )
        style.chance(panels[1], 1)
        panels[1].set(xlabel="age in steps", ylabel="share", title="The share that is kept")
        style.legend_beside(panels[1])
    return figure


def _order_figure(scores: pd.DataFrame, reader: str, axis: Clock, order: list[str]) -> Figure:
    means = trend(scores.assign(time=axis.times), reader)
    figure, (axes,) = style.panels(size=(6, 3.4))
    x = pd.to_datetime(means["x"], unit="s") if axis.dated else means["x"]
    axes.errorbar(x, means["y"], 1.96 * means["error"], fmt="o-", capsize=2)
    if axis.named:
        axes.set_xticks(range(len(order)), order)
    if axis.named or axis.dated:
        style.slant(axes)
    axes.set(xlabel=f"{axis.title} (bars: 95% intervals)", ylabel="nats a token")
    axes.set_title(f"{READERS[reader]}, unadjusted")
    return figure


def _series_figure(table: pd.DataFrame, order: list[str]) -> Figure:
    figure, (left, right) = style.panels(1, 2, (5, 3.6))
    each = table.drop_duplicates("checkpoint").astype(
        {"value": float, "ci_low": float, "ci_high": float}
    )
    by_step = each["step"].notna().all()
    x = list(each["step" if by_step else "checkpoint"])
    for cohort, colour in style.cohort_colours(order, ordered=True).items():
        left.plot(x, table.loc[table["cohort"] == cohort, "mean"], "o-", color=colour, label=cohort)
    left.set(title=READERS[each["reader"].iloc[0]], ylabel="nats a token")
    style.legend_beside(left, "cohort")
    style.with_intervals(right, x, each, "value", fmt="o-")
    style.chance(right, 0)
    right.set(title="Its adjusted rank correlation with time")
    for axes in (left, right):
        axes.set_xlabel("step" if by_step else "checkpoint")
        style.slant(axes)
    return figure
