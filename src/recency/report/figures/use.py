"""Figures of the studies that ask where the signal lives and whether the model uses it."""

from typing import Any

from recency.report.figures import style
from recency.report.figures.style import COLOURS, Figures, panels, words
from recency.studies.result import Result

_OUTCOMES = {
    "self_report": "probability of answering B",
    "recall": "share of answers recalled",
    "confidence": "probability of the right answer",
    "conflict": "probability of the newer answer",
}


def self_report(result: Result) -> Figures:
    table = result.tables["accuracy"]
    figure, (axes,) = panels()
    style.with_intervals(axes, list(table["model"]), table, label="held-out aliases")
    axes.plot(list(table["model"]), table["taught_accuracy"], "s", label="taught aliases")
    axes.set(xlabel="training before the fine-tune", ylabel="accuracy", xlim=(-0.5, 1.5))
    axes.set_title("The model names an alias's stage")
    style.chance(axes)
    axes.legend()
    return {"accuracy": figure}


def intervention(result: Result) -> Figures:
    steering, effects = result.tables["steering"], result.tables["effects"]
    curves, all_axes = panels(2, 2, (4.2, 2.8))
    for axes, (outcome, label) in zip(all_axes, _OUTCOMES.items(), strict=True):
        own = steering[steering["outcome"] == outcome].sort_values("strength")
        for direction, part in own.groupby("direction"):
            look: Any = {"color": "0.7", "lw": 0.8} if direction else {"marker": "o", "zorder": 3}
            name = {0: "recency direction", 1: "random directions"}.get(direction)
            axes.plot(part["strength"], part["value"], label=name, **look)
        axes.set(xlabel="strength (1: from early to late mean)", ylabel=label, title=words(outcome))
    all_axes[0].legend()
    summary, all_axes = panels(1, 2)
    units = {"steering": "change per unit of strength", "erasure": "change"}
    for axes, (edit, unit) in zip(all_axes, units.items(), strict=True):
        part = effects[effects["edit"] == edit]
        style.with_intervals(axes, list(part["outcome"].map(words)), part, "value")
        style.chance(axes, 0)
        axes.set(xlabel="outcome", ylabel=unit, title=f"{edit}, beyond random directions")
    return {"steering": curves, "effects": summary}


def origin(result: Result) -> Figures:
    resets, clock, gaps = (result.tables[key] for key in ("resets", "clock", "gaps"))
    weights, (axes,) = panels(size=(6, 3.6))
    style.with_intervals(axes, list(resets["reset"].map(words)), resets)
    axes.set(xlabel="weights put back to the base model's", ylabel="held-out accuracy")
    style.slant(axes)
    style.chance(axes)
    time, (left, right) = panels(1, 2)
    left.scatter(clock["step"], clock["predicted"], 3, "0.7", linewidths=0, rasterized=True)
    means = clock.groupby(clock["step"].rank() * 12 // (len(clock) + 1)).mean()
    left.plot(means["step"], means["predicted"], "o-", color=COLOURS[1], label="mean")
    left.set(xlabel="step of last exposure", ylabel="predicted step, held out", title="One pass")
    left.legend()
    style.with_intervals(right, gaps["steps"].to_numpy(), gaps, fmt="o-")
    right.set(xlabel="steps between two entities", ylabel="share put in order", title="Resolution")
    style.chance(right)
    return {"resets": weights, "clock": time}
