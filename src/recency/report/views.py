"""Turn a study's tables and metrics into the data of a report's interactive pictures.

A view's `kind` names the function of the page's scripts that builds it. Grids, curves and centroids
are drawn by `recency.figures`, and those scripts only make them answer to a pointer. The names of a
study's tables decide which views it gets, so a user's study gets them too.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from recency.evidence.results import plain
from recency.evidence.verdicts import Claim, look_up
from recency.figures.curves import Curves, curves_panel
from recency.figures.standard import centroid_path, grid_panel, grid_size
from recency.figures.style import cohort_colours, token_labels, words
from recency.probes.tabulating import PROBE
from recency.report.drawing import drawing

MOST_POINTS = 4_000
_DAY = 86_400  # seconds; matplotlib's axes count dates in days
_HEADINGS = {
    "aliases": ("Alias", "the alias", "the answer"),
    "names": ("Name", "the name", "the answer"),
    "documents": ("Document", "the trained text", "the next token"),
}
_SOURCES = {
    PROBE: "The probe",
    "mixed": "Control: mixed training",
    "shuffled": "Control: shuffled labels",
    "untrained": "Control: before fine-tuning",
    "baseline": "The baseline model",
}


@dataclass(frozen=True)
class Picture:
    """One interactive picture.

    Attributes:
        kind: "grid", "items", "curves", "centroids" or "estimates".
        title: Its heading.
        note: What a reader needs to know to use it.
        data: All that it shows, as plain values.
    """

    kind: str
    title: str
    note: str
    data: Mapping[str, Any]


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table's rows as plain values, with None for whatever is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def coloured(order: Iterable[str]) -> dict[str, Any]:
    """Return a view's cohorts, oldest first, and their colours on a light page and a dark one."""
    cohorts, colours = list(order), {}
    for scheme in ("light", "dark"):
        chosen = cohort_colours(map(str, cohorts), ordered=True, dark=scheme == "dark")
        colours[scheme] = [to_hex(chosen[str(name)]) for name in cohorts]
    return {"cohorts": cohorts, "colours": colours}


def views_of(tables: Mapping[str, pd.DataFrame], subjects: str = "aliases") -> list[Picture]:
    """Return each view for which `tables` has the tables, with the columns that it needs.

    `subjects` says whether the run is on "aliases", real "names" or "documents".
    """

    def has(name: str, *columns: str) -> bool:
        return name in tables and set(columns) <= set(tables[name])

    views = []
    if has("grids", "source", "nested") and has("grid_scores", "counts"):
        views.append(grid_view(tables["grids"], tables["grid_scores"]))
    if has("points", "alias", "cohort", "score", "alias_loss", "answer_entropy", "facts"):
        views.append(_entities_view(tables["points"], subjects))
    if has("layer_centroids", "layer", "cohort", "x", "y", "share"):
        views.append(_centroids_view(tables["layer_centroids"]))
    return views


def grid_view(grids: pd.DataFrame, scores: pd.DataFrame, order: Sequence[str] = ()) -> Picture:
    """Return the grid of layers and tokens, from the two tables of `grid_tables`.

    `order` lists the cohorts, oldest first. By default they are in numerical order.
    """
    grids = grids.dropna(subset="accuracy")  # They would only take a phone's room.
    labels, scores = token_labels(grids), scores.astype({"cohort": str})
    # The result is rounded as the metrics are, so that the page gives it with the same digits.
    nested = [f"{plain(accuracy):.3f}" for accuracy in grids["nested"]]
    cells = grids.assign(label=grids["token"].map(labels), nested=nested).drop(columns="token_text")
    counts = [list(map(int, text.split())) for text in scores["counts"]]
    top, size = grids["accuracy"].max(), grid_size(grids)  # All sources share one scale.
    drawn = {
        source: drawing(partial(grid_panel, grid=part, top=top, size=9.5), size)
        for source, part in grids.groupby("source", sort=False)
    }
    data = {
        "sources": [[name, _SOURCES.get(str(name), words(name))] for name in drawn],
        "drawn": drawn,
        "tokens": labels.tolist(),
        **coloured(order or cohort_colours(scores["cohort"])),
        "cells": records(cells),
        "scores": records(scores.assign(counts=counts)),
    }
    note = (
        "Each cell is a probe at one layer and token, and 0.5 is chance. The best cell is not the "
        "result, since the best of many is partly luck. The result chooses a cell without the "
        "entities that it is then tested on, and dots mark its choices. Tokens that come before "
        "the entity's name are the same for all, and are left out. The outline marks "
        "the cell whose scores are shown: click another, or use the arrow keys."
    )
    return Picture("grid", "Probe accuracy by layer and token", note, data)


def curves_view(curves: Curves, note: str = "") -> Picture:
    """Return the view of a panel of curves, with `note` after the sentence about its bars."""
    table, light, dark = curves.table, curves.palette(), curves.palette("dark")
    swaps = {to_hex(light[name]): to_hex(dark[name]) for name in light}
    drawn = drawing(partial(curves_panel, curves=curves), (5.2, 3.3), swaps)
    unit = _DAY if curves.dated else 1
    data = {
        "drawn": drawn,
        "marks": [
            {"x": row["x"] / unit, "y": row["value"], "tip": _tip(curves, row)}
            for row in records(table)
        ],
        "legend": [[name, to_hex(light[name]), to_hex(dark[name])] for name in light if name],
    }
    bars = "The bars are 95% intervals." if (table["ci_low"] < table["ci_high"]).any() else ""
    return Picture("curves", curves.title, f"{bars} {note}".strip(), data)


def _tip(curves: Curves, row: Mapping[str, Any]) -> list[str]:
    """Return the lines that a point of a curve shows when it is pointed at."""
    place = f"{row['x']:.1f}".removesuffix(".0")
    if curves.ticks:
        place = curves.ticks[round(row["x"])]
    elif curves.dated:
        place = str(pd.Timestamp(row["x"], unit="s").date())
    bar = f" [{row['ci_low']:.3g}, {row['ci_high']:.3g}]" if row["ci_low"] < row["ci_high"] else ""
    series = [row["series"] + ", held out" * row["dashed"]] if row["series"] else []
    return [*series, f"{curves.x_title}: {place}", f"{curves.y_title}: {row['value']:.3g}{bar}"]


def _entities_view(points: pd.DataFrame, subjects: str) -> Picture:
    count, points = len(points), points.astype({"alias": str, "cohort": str})
    note = (
        "Each point is an entity, and a higher score means that the probe takes it for later. If "
        "the cohorts part along the horizontal axis, the loss alone tells them apart."
    )
    if count > MOST_POINTS:
        points = points.sample(MOST_POINTS, random_state=0).sort_index()
        note += f" These are a random {MOST_POINTS:,} of {count:,} entities."
    name, read, following = _HEADINGS[subjects]
    columns = {
        "alias": name,
        "cohort": "Cohort",
        "score": "Held-out score",
        "alias_loss": f"Loss on {read}, nats",
        "answer_entropy": f"Entropy of {following}, nats",
        "exposures": "Exposures",
    }
    data = {
        "columns": list(columns.items()),
        "x": "alias_loss",
        "y": "score",
        "text": "facts",
        **coloured(cohort_colours(points["cohort"])),
        "rows": records(points.assign(row=points.index + 1)),
    }
    return Picture("items", "Each entity's score and loss", note, data)


def without_text(view: Picture, key: str) -> tuple[Picture, dict[str, Any]]:
    """Take the aliases and the facts out of a view of entities, and return them beside it.

    The page looks for them under `key` among the `views` of its private text.
    """
    rows = view.data["rows"]
    texts = [{"alias": row["alias"], "facts": row["facts"]} for row in rows]
    bare = [{**row, "alias": f"Row {row['row']} of points.csv", "facts": None} for row in rows]
    return replace(view, data={**view.data, "rows": bare, "key": key}), {"rows": texts}


def _centroids_view(table: pd.DataFrame) -> Picture:
    note = (
        "Each point is a cohort's mean activation at the prompt's last token. Every layer is drawn "
        "in the plane of its own centroids' first two principal components, and the unit is the "
        "spread of entities within a cohort. The plane is fitted to these means, so noise alone "
        "spreads them: look at their order."
    )
    reach = 1.15 * table[["x", "y"]].abs().max(axis=None)

    def draw(axes: Axes) -> None:
        """Draw every layer, of which the page shows one at a time."""
        for layer, part in table.groupby("layer"):
            means = part.set_index("cohort")
            names = [
                axes.annotate(f" {row.Index}", (row.x, row.y), va="bottom", in_layout=False)
                for row in means.itertuples()
            ]
            for number, artist in enumerate([*centroid_path(axes, means), *names]):
                artist.set_gid(f"layer{layer}-{number}")
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        axes.set(xlabel="first component", ylabel="second component")

    data = {"drawn": drawing(draw, (4.6, 4.4)), "rows": records(table)}
    return Picture("centroids", "The cohorts' centroids through the layers", note, data)


def estimates_view(claims: Sequence[Claim], runs: Sequence[Mapping[str, Any]]) -> list[Picture]:
    """Return a view of each accuracy that `claims` are about, in each run, if there are any."""
    texts = {claim.path: claim.text for claim in reversed(claims)}
    rows = [
        {
            "claim": texts[path],
            "run": number,
            **{key: estimate[key] for key in ("accuracy", "ci_low", "ci_high")},
        }
        for path in dict.fromkeys(claim.path for claim in claims)
        for number, metrics in enumerate(runs, 1)
        if np.isscalar((estimate := look_up(metrics, path) or {}).get("accuracy"))
    ]
    note = (
        "Each point is one seed, with its interval over entities. That is 95%, but a control's "
        "is widened for their number, as to 98.3% for three. The dotted line is chance."
    )
    return [Picture("estimates", "Held-out accuracies", note, {"rows": rows})] if rows else []
