"""Turn an audit's tables into panels of curves, which its figures and its page both draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from recency.auditing.concluding import Findings
from recency.auditing.findings.losses import BEFORE, REPEATED, REPLAYED
from recency.auditing.findings.order import READERS
from recency.auditing.inputs.items import EVERY, GENERAL, HELD_OUT, Items
from recency.evidence import intervals
from recency.figures import style
from recency.figures.curves import Curves

_NATS = "nats a token"
_TREND_PARTS = 20
_SCHEMES = ("light", "dark")


def axis_times(items: Items) -> np.ndarray:
    """Return where each item stands on an axis of time, or of cohorts, (item,)."""
    if items.clock.kind in ("cohorts", "none"):
        return np.array(list(map(items.order.index, items.cohorts)), float)
    return items.times


def trend(times: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """Return the mean time `x` and the mean `value` with its interval, in parts of the run."""
    timed = pd.DataFrame({"x": times, "value": values}).dropna()
    parts = np.ceil(timed["x"].rank(pct=True) * np.clip(len(timed) // 10, 1, _TREND_PARTS))
    means = [
        {"x": part["x"].mean(), **intervals.mean(part["value"].to_numpy())}
        for _, part in timed.groupby(parts)
        if len(part) > 1
    ]
    return pd.DataFrame(means, columns=["x", "value", "ci_low", "ci_high"])


def panels(findings: Findings) -> dict[str, list[Curves]]:
    """Return the panels of each figure that the audit's tables allow, by the figure's name."""
    items = findings.audit.panel.items
    tables, clock = findings.tables, items.clock
    ticks = items.order if clock.kind == "cohorts" else ()
    against_time = partial(Curves, x_title=clock.title, ticks=ticks, dated=clock.kind == "dates")
    found: dict[str, list[Curves]] = {}
    if len(tables.get("stages", ())) and (len(items.stages) > 1 or items.general.names):
        found["stages"] = list(_stages(tables["stages"], items))
    if reader := next(iter(findings.readers), None):
        rows = trend(axis_times(items), tables["scores"][reader].to_numpy())
        found["order"] = [against_time(f"{READERS[reader]}, unadjusted", y_title=_NATS, rows=rows)]
    if "checkpoints" in tables:
        found["checkpoints"] = [_checkpoints(tables["checkpoints"], items.order)]
    if "imprint" in tables and clock.kind != "none":
        found["imprint"] = list(_imprints(tables["imprint"], against_time))
    # A label has one colour in every panel, and one that is a cohort has that cohort's.
    shared = {scheme: style.label_colours(labels(found), scheme == "dark") for scheme in _SCHEMES}
    return {
        name: [replace(panel, colours=panel.colours or shared) for panel in some]
        for name, some in found.items()
        if some
    }


def labels(found: Mapping[str, Sequence[Curves]]) -> list[str]:
    """List the panels' series other than cohorts, in the order in which they get their colours."""
    own = (panel for name, some in found.items() if name != "checkpoints" for panel in some)
    return [name for panel in own for name in panel.table["series"] if name]


def _stages(table: pd.DataFrame, items: Items) -> Iterator[Curves]:
    """Draw each source by the documents of the first stage that had it."""
    moments = [BEFORE, *(stage.name for stage in items.stages)]
    general = table[table["stage"] == BEFORE].assign(series=GENERAL)
    table = table[(table["stage"] != BEFORE) & (table["documents"] != REPEATED)]
    for covariate in [name for name in table["covariate"].unique() if name != EVERY] or [EVERY]:
        rows = table[table["covariate"] == covariate]
        rows = rows.assign(series=rows["stage" if covariate == EVERY else "level"])
        replayed = rows["documents"] == REPLAYED
        rows = rows.assign(series=rows["series"].mask(replayed, rows["series"] + ", replayed"))
        rows = pd.concat(
            [rows[rows["stage"] == rows.groupby("series")["stage"].transform("first")], general]
        )
        rows = rows.assign(
            x=rows["measured"].map(moments.index), dashed=rows["documents"] == HELD_OUT
        )
        title = f"The loss through the stages, by {'stage' if covariate == EVERY else covariate}"
        yield Curves(f"{title} (dashed: held out)", "After stage", f"loss, {_NATS}", rows, moments)


def _imprints(table: pd.DataFrame, against_time: partial[Curves]) -> Iterator[Curves]:
    for name, rows in table.assign(x=table["time"]).groupby("covariate", sort=False):
        title = "The imprint, by when a document was last trained on"
        if name != EVERY:
            title, rows = f"The imprint by {name}", rows.assign(series=rows["level"])
        yield against_time(title, y_title=f"imprint, {_NATS}", rows=rows, reference=0)
        if name == EVERY and rows["lr"].notna().all():
            rates = pd.DataFrame({"x": rows["x"], "value": rows["lr"]})
            yield against_time("The learning rate", y_title="rate", rows=rates, reference=0)


def _checkpoints(table: pd.DataFrame, order: list[str]) -> Curves:
    by_step, labels = table["step"].notna().all(), list(table["checkpoint"].unique())
    places = table["step"] if by_step else table["checkpoint"].map(labels.index)
    rows = table.assign(x=places, series=table["cohort"]).sort_values("x", kind="stable")
    colours = {scheme: style.cohort_colours(order, True, scheme == "dark") for scheme in _SCHEMES}
    title, along = "The loss at each checkpoint, by cohort", "Step" if by_step else "Checkpoint"
    return Curves(title, along, f"loss, {_NATS}", rows, () if by_step else labels, colours=colours)
