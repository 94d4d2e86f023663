"""Write an audit's tables, figures and page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing import curves, wording
from recency.auditing.exploring import items_view, row_name, tokens_of
from recency.auditing.inputs.binning import time_texts
from recency.auditing.inputs.items import Items
from recency.auditing.running.panel import Panel, Reading
from recency.auditing.verdicts import claims
from recency.auditing.verdicts.ordering import CONTROLLED, RANDOM, READERS, STEADY, WITHIN
from recency.evidence.results import Result
from recency.evidence.verdicts import FOUND, NOT_RUN, show
from recency.figures import style
from recency.figures.curves import Curves, curves_figure
from recency.figures.standard import grid_figure
from recency.plumbing.files import write_json
from recency.report.page import Opening, Section, without_paths, write_page
from recency.report.views import View, curves_view, grid_view
from recency.tables.writing import write_csv

Metrics = Mapping[str, Any]
_ONLY_DRAWN = ("grids", "grid_scores")
_GROUNDS = {
    RANDOM: "The order of training was random, so the test is exact.",
    WITHIN: "The stages differ, so items are compared only within their stage. Each stage's order "
    "was random, so that test is exact.",
    STEADY: "The order is not known to be random, so the test is not exact. Neither the text nor "
    "the baseline model's loss was found to change with time.",
    CONTROLLED: "Content changes with time. The control model cancels that, but the two runs still "
    "differ by chance, so the test is not exact.",
}


def write_audit(
    result: Result, panel: Panel, readings: Mapping[str, Reading], folder: Path, with_text: bool
) -> None:
    """Write the tables, figures/, report.html and metrics.json into `folder`.

    Args:
        result: The audit's metrics and tables.
        panel: Its items, and their tokens.
        readings: The models' losses, by role.
        folder: Where to write.
        with_text: Whether to write the file from which the page shows the texts or the names.
    """
    metrics, tables, items = result.metrics, result.tables, panel.items
    for name, table in tables.items():
        if name not in _ONLY_DRAWN:
            exact = ("time", "step", "trained", "measured")
            write_csv(_dated(table, items), folder / f"{name}.csv", exact)
    panels = curves.panels(result, items)
    style.save_figures(lambda: _figures(tables, panels, items.order), folder / "figures")
    views = {name: list(map(curves_view, some)) for name, some in panels.items()}
    picture, private = items_view(tables["scores"], items, tokens_of(panel, readings))
    sections = list(_sections(result, items, views))
    if "stages" in views:
        sections.insert(1, Section("documents", "what happened to each one?", [], views=[picture]))
        picture = views["stages"][0]
    details = json.dumps(without_paths(metrics), indent=2, ensure_ascii=False)
    sections.append(replace(_premises(metrics), details=details))
    rows = [(a.question, _sentence(a.reason), a.verdict) for a in wording.answers(metrics)]
    scorecard = Section("scorecard", "The answers", rows, columns=("Question", "Why", "Verdict"))
    asides = {"What was read": wording.what_was_read(metrics)}
    opening = Opening(wording.answer(metrics), picture, scorecard, asides)
    title, notes = f"Audit of {without_paths(metrics['model'])}", wording.stage_notes(metrics)
    notes, sections, opening = without_paths([notes, sections, opening])
    text = {"views": {items.kind: private}, "cells": _cells(tables)} if with_text else None
    write_page(folder / "report.html", title, notes, (), sections, opening, text)
    write_json(folder / "metrics.json", metrics)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _dated(table: pd.DataFrame, items: Items) -> pd.DataFrame:
    """Write a table's times as dates where they are dates, and as nothing where there are none."""
    if "time" not in table or items.clock.kind not in ("dates", "none"):
        return table
    known = table["time"].dropna() if items.clock.kind == "dates" else table["time"][:0]
    return table.assign(
        time=pd.Series(time_texts(np.round(known.to_numpy()), True), known.index, object)
    )


def _figures(
    tables: Mapping[str, pd.DataFrame], panels: Mapping[str, Sequence[Curves]], order: list[str]
) -> style.Figures:
    figures = {name: curves_figure(some) for name, some in panels.items()}
    if "grid" in tables:
        figures["grid"] = grid_figure(tables["grid"])
        figures["scores"], (axes,) = style.panels(size=(6, 3.4))
        style.densities(axes, tables["scores"], "Each item's score on the probe", order)
    return figures


def _cells(tables: Mapping[str, pd.DataFrame]) -> dict[str, dict[str, str]]:
    """Return the text that replaces each row's name in the page's lists, by their sections."""
    lists = {"extremes": ("kept", "text"), "verbatim": ("verbatim", "stretch")}
    return {
        section: {
            row_name(row): text if len(text) <= 240 else f"{text[:120]} … {text[-120:]}"
            for row, text in zip(tables[name]["row"], tables[name][column], strict=True)
        }
        for section, (name, column) in lists.items()
        if name in tables
    }


def _sections(result: Result, items: Items, views: Mapping[str, list[View]]) -> Iterator[Section]:
    metrics, tables, verdict = result.metrics, result.tables, result.metrics["verdict"]
    if rows := wording.stage_rows(metrics):
        note = "Each change in loss compares a document with itself, and is in nats a token."
        columns, more = wording.STAGE_COLUMNS, views.get("stages", [])[1:]
        yield Section(
            "stages",
            "what did each one teach, and what is left?",
            rows,
            note,
            (),
            "",
            columns,
            more,
            False,
        )
    if metrics["readers"]:
        note = _GROUNDS.get(verdict["order_ground"], "")
        note += f" Adjusted for: {verdict['adjusted_for'] or 'nothing'}."
        if p_value := verdict["log_p_value"]:
            note += f" That the losses follow the order in some shape has p = {p_value:.4f}."
        yield Section(
            "order",
            f"are later {items.kind} known better?",
            _reader_rows(metrics),
            note.strip(),
            columns=("Reader", "Rank correlation with time", "Adjusted", "Verdict"),
            views=[*views.get("order", []), *views.get("checkpoints", [])],
        )
    if metrics["kept"] and (rows := _kept_rows(metrics["kept"])):
        yield Section(
            "kept",
            "how much more does the model know of them than of never-trained documents?",
            rows,
            "A share can be above 100%, since an optimizer goes on teaching after a step.",
            columns=("Documents", "Imprint, nats a token", "Share kept", "Half-life in steps"),
            views=[*views.get("imprint", []), *views.get("profile", [])],
            defines=False,
        )
    if "kept" in tables:
        rows = [(row_name(r.row), f"{r.imprint:.2f}", r.kept) for r in tables["kept"].itertuples()]
        columns = ("Document", "Imprint", "Kept")
        yield Section(
            "extremes", "which were kept best and worst?", rows, columns=columns, defines=False
        )
    if "verbatim" in tables:
        counts = tables["verbatim"].filter(like="verbatim").astype(str).to_numpy()
        rows = [
            (row_name(n), *cells)
            for n, cells in zip(tables["verbatim"]["row"], counts, strict=True)
        ]
        columns = ("Stretch", "Verbatim, tokens", "The baseline's")[: len(rows[0])]
        yield Section(
            "verbatim", "what does the model recite?", rows, columns=columns, defines=False
        )
    if "probe" in metrics:
        yield Section(
            "probe",
            f"can it tell {metrics['probe']['early']} from {metrics['probe']['late']}?",
            _probe_rows(metrics),
            f"{verdict['reason']} Prompt: {metrics['prompt']!r}.",
            columns=("Probe on", "Balanced accuracy, 95% interval", "The model's lead", "Verdict"),
            views=[grid_view(tables["grids"], tables["grid_scores"], items.order)],
        )


def _premises(metrics: Metrics) -> Section:
    rows = [
        (
            claims.PREMISES[name],
            ", ".join(
                n for n, claim in claims.CLAIMS.items() if f"premises.{name}" in claim.premises
            ),
            part["reason"] or "",
            "passed" if part["holds"] else "failed",
        )
        for name, part in metrics["premises"].items()
    ]
    note = "An answer is withheld if one of its premises fails or cannot be checked."
    columns = ("Premise", "Needed for", "Doubt", "Check")
    return Section(
        "premises", "what do the answers rest on?", rows, note, columns=columns, defines=False
    )


def _probe_rows(metrics: Metrics) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("The model's activations", show(metrics["probe"]), "", metrics["verdict"]["label"])
    ]
    for name, text in claims.BASELINES.items():
        part = metrics["baselines"][name]
        cells = (
            (show(part), show(part["advantage"]), "")
            if part
            else ("", "", f"{NOT_RUN}: none was given")
        )
        rows.append((text.capitalize(), *cells))
    return rows


def _reader_rows(metrics: Metrics) -> list[tuple[str, ...]]:
    verdict = metrics["verdict"]
    rows: list[tuple[str, ...]] = []
    for name, part in metrics["readers"].items():
        title = READERS.get(name, "A probe on activations (fitted, so its sign says nothing)")
        label = verdict["order"] if name == verdict["order_reader"] else ""
        rows.append((title, show(part), show(part["adjusted"]) if part["adjusted"] else "", label))
    if probe := metrics["readers"].get("activations"):
        title = "What that probe adds to the losses and the baselines"
        rows.append(
            (title, "", show(probe["beyond_loss"]), FOUND if probe["adds"] else "no evidence")
        )
    return rows


def _kept_rows(kept: Metrics) -> list[tuple[str, ...]]:
    groups = {"All documents": (kept["imprint"], kept)}
    for name, levels in kept["by"].items():
        for level, imprint in levels.items():
            groups[f"{name}: {level}"] = imprint, kept["retention_by"].get(name, {}).get(level, {})
    rows: list[tuple[str, ...]] = []
    for name, (imprint, later) in groups.items():
        share, life = later.get("share"), wording.brief(later.get("half_life"), ".0f")
        ageing = (wording.share_text(share), life or "no clear decay") if share else ("", "")
        rows.append(
            (
                name,
                wording.brief(imprint) or "withheld: no held-out documents are like these",
                *ageing,
            )
        )
    return rows if any(imprint for imprint, _ in groups.values()) else []
