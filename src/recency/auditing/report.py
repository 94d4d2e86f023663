"""An audit's tables, figures and page."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from recency.auditing.verdicts.cautions import EXACT, FOUND_ALONE
from recency.auditing.verdicts.controls import BASELINES
from recency.auditing.verdicts.ordering import READERS
from recency.evidence.verdicts import NOT_RUN, show
from recency.figures import style
from recency.figures.standard import grid_figure
from recency.plumbing.files import write_json
from recency.recipe.results import Result
from recency.report.page import Section, write_page
from recency.tables import write_csv

_PROBE = "A probe on activations (fitted, so its sign says nothing)"


def rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """The model's and each baseline's name, accuracy, lead and verdict, as text."""
    found = [("The model's activations", show(metrics["probe"]), "", metrics["verdict"]["label"])]
    for name, text in BASELINES.items():
        part = metrics["baselines"][name]
        cells = (show(part), show(part["advantage"]), "") if part else ("", "", NOT_RUN)
        found.append((text.capitalize(), *cells))
    return found


def reader_rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Each reader's name, its plain and its adjusted correlation with time, and a verdict."""
    verdict, found = metrics["verdict"], []
    for name, part in metrics["readers"].items():
        adjusted = show(part["adjusted"]) if part["adjusted"] else ""
        label = verdict["order"] if name == verdict["order_reader"] else ""
        found.append((READERS.get(name, _PROBE), show(part), adjusted, label))
    if probe := metrics["readers"].get("activations"):
        label = "found" if probe["adds"] else "no evidence"
        found.append(
            (
                "What that probe adds to the losses and the baselines",
                "",
                show(probe["beyond_loss"]),
                label,
            )
        )
    return found


def sentences(metrics: Mapping[str, Any]) -> dict[str, str]:
    """For the terminal and the page: what was `read`, the `order` and what was `found`."""
    verdict, counts = metrics["verdict"], metrics["documents"] or {}
    read = f"Cohorts, oldest first: {metrics['order']} (order: {metrics['order_source']})."
    if "sampled" in counts:
        read += (
            f" Of {counts['rows']:,} rows, {counts['sampled']:,} distinct documents were read, "
            f"each at its last exposure; {counts['cut']:,} were cut at "
            f"{counts['max_tokens']} tokens."
        )
    return {
        "read": read,
        "order": f"Order: {verdict['order']}. {verdict['order_reason']} {EXACT}",
        "found": f"Verdict: {verdict['label']}, on whether the cohorts are told apart. "
        f"{verdict['reason']} {FOUND_ALONE}",
    }


def write_audit(result: Result, order: list[str], folder: Path) -> None:
    """Write the tables, figures/, report.html and metrics.json. `order` lists the cohorts."""
    metrics, said = result.metrics, sentences(result.metrics)
    for name, table in result.tables.items():
        write_csv(table, folder / f"{name}.csv")
    style.save_figures(lambda: _figures(result, order), folder / "figures")
    drawn = sorted((folder / "figures").glob("*.png"))
    about_order = [path for path in drawn if path.stem in ("order", "checkpoints")]
    sections = [
        Section(
            "order",
            "does the model know the later ones better?",
            reader_rows(metrics),
            said["order"],
            about_order[::-1],
            columns=("Reader", "Rank correlation with time", "Adjusted", "Verdict"),
        ),
        Section(
            "audit",
            f"can a probe tell {metrics['probe']['early']} from {metrics['probe']['late']}?",
            rows(metrics),
            f"{said['found']} Prompt: {metrics['prompt']!r}.",
            [path for path in drawn if path not in about_order],
            json.dumps(metrics, indent=2, ensure_ascii=False),
        ),
    ]
    verdict = metrics["verdict"]
    notes = [
        f"Order: {verdict['order']}. Cohorts told apart: {verdict['label']}.",
        *(f"Warning: {text}" for text in metrics["warnings"].values()),
        said["read"],
    ]
    columns = ("Probe on", "Balanced accuracy, 95% interval", "The model's lead", "Verdict")
    write_page(folder / "report.html", f"Audit of {metrics['model']}", notes, columns, sections)
    write_json(folder / "metrics.json", metrics)


def _figures(result: Result, order: list[str]) -> style.Figures:
    scores = result.tables["scores"]
    figure, (axes,) = style.panels(size=(6, 3.4))
    style.densities(axes, scores, "Each item's score on the probe", order)
    found = {"grid": grid_figure(result.tables["grid"]), "scores": figure}
    if reader := result.metrics["verdict"].get("order_reader"):
        found["order"] = _order_figure(scores.dropna(subset="time"), reader)
    if "checkpoints" in result.tables:
        found["checkpoints"] = _series_figure(result.tables["checkpoints"], order)
    return found


def _order_figure(scores: pd.DataFrame, reader: str) -> Figure:
    place = scores["time"].rank(pct=True)
    parts = scores[reader].groupby((place * min(19.99, len(scores) / 10)).astype(int))
    figure, (axes,) = style.panels(size=(6, 3.4))
    x = 100 * place.groupby(parts.ngroup()).mean()
    axes.errorbar(x, parts.mean(), 1.96 * parts.sem().fillna(0), fmt="o-", capsize=2)
    axes.set(xlabel="place in the order, % (bars: 95% intervals)", ylabel="nats a token")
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
    left.legend(title="cohort", ncols=1 + len(order) // 9, fontsize=8)
    style.with_intervals(right, x, each, "value", fmt="o-")
    style.chance(right, 0)
    right.set(title="Its adjusted rank correlation with time")
    for axes in (left, right):
        axes.set_xlabel("step" if by_step else "checkpoint")
        style.slant(axes)
    return figure
