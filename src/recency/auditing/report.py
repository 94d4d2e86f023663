"""Write an audit's tables, figures and page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing import curves
from recency.auditing.concluding import Findings
from recency.auditing.exploring import Tokens, items_view, row_name
from recency.auditing.findings.order import READERS
from recency.auditing.findings.probing import BASELINES
from recency.auditing.inputs.binning import time_texts
from recency.auditing.inputs.items import Items
from recency.auditing.wording import Account, brief, unanswered
from recency.evidence.verdicts import show
from recency.figures import style
from recency.figures.curves import Curves, curves_figure
from recency.figures.standard import grid_figure
from recency.plumbing.files import write_json
from recency.report.page import Opening, Section, write_page
from recency.report.views import Picture, curves_view, grid_view
from recency.tables.writing import write_csv

_ONLY_DRAWN = ("grids", "grid_scores")
_TITLES = {**READERS, "activations": "A probe on activations (fitted, so its sign says nothing)"}


def write_audit(
    found: Findings, said: Account, metrics: Mapping[str, Any], tokens: Tokens | None, folder: Path
) -> None:
    """Write the tables, figures/, report.html and metrics.json into `folder`."""
    tables, items = found.tables, found.audit.panel.items
    for name, table in tables.items():
        if name not in _ONLY_DRAWN:
            write_csv(_dated(table, items), folder / f"{name}.csv", ("time", "step"))
    panels = curves.panels(found)
    style.save_figures(lambda: _figures(tables, panels, items.order), folder / "figures")
    views = {name: list(map(curves_view, some)) for name, some in panels.items()}
    listed = [row - 1 for n in ("kept", "verbatim") if n in tables for row in tables[n]["row"]]
    listed += [found.verbatim["longest_row"] - 1] if found.verbatim else []
    picture, private = items_view(tables["scores"], items, tokens, listed, curves.labels(panels))
    sections = [
        _section(name, title.lower(), rows, views=views.get(name, [])[1:])
        for name, (title, rows) in zip(("losses", "stages"), said.tables.items(), strict=False)
    ]
    if "stages" in views:
        sections.append(Section("documents", "what happened to each one?", [], views=[picture]))
        picture = views["stages"][0]
    details = json.dumps(metrics, indent=2, ensure_ascii=False)
    sections += [*_sections(found, views), Section("metrics", "all figures", [], details=details)]
    rows = [
        (answer.question, answer.reason, answer.verdict)
        for answer in [*said.answers, *unanswered(found, said)]
    ]
    scorecard = Section("scorecard", "The answers", rows, columns=("Question", "Answer", "Verdict"))
    opening = Opening(said.headline, picture, scorecard, {"What was read": said.read})
    text = {"views": {items.kind: private}, "cells": _cells(tables)}
    title, shared = (
        f"Audit of {metrics['model']}",
        text if found.audit.options.report_text else None,
    )
    write_page(folder / "report.html", title, said.cautions, (), sections, opening, shared)
    write_json(folder / "metrics.json", metrics)


def _section(name: str, question: str, rows: Sequence[Sequence[str]], **more: Any) -> Section:
    """Make a section of a table whose first row has the headings."""
    return Section(name, question, rows[1:], columns=rows[0], defines=False, **more)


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


def _sections(found: Findings, views: Mapping[str, list[Picture]]) -> Iterator[Section]:
    tables, items = found.tables, found.audit.panel.items
    rows: list[tuple[str, ...]]
    if "checkpoints" in views:
        yield Section("checkpoints", "how did the loss move?", [], views=views["checkpoints"])
    if found.readers:
        rows = [("Score", "Rank correlation with time", "Adjusted")]
        rows += [(_TITLES[n], show(r), show(r["adjusted"], "")) for n, r in found.readers.items()]
        note = (
            "The adjustment is for length, the baseline's loss, exposures and any covariate. A "
            "correlation does not say why, since content and the learning rate change with time."
        )
        question = f"which {items.kind} are known better?"
        yield _section("time", question, rows, note=note, views=views["order"])
    if "imprint" in tables:
        rows = [("Documents", "Imprint, nats a token"), ("all", brief(found.kept.imprint))]
        rows += [
            (f"{name}: {level}", brief(mean) or "withheld: no held-out documents are like these")
            for name, levels in found.kept.by.items()
            for level, mean in levels.items()
        ]
        question = "how much more does the model know of them than of never-trained documents?"
        yield _section("kept", question, rows, views=views.get("imprint", []))
    if "kept" in tables:
        rows = [(row_name(r.row), f"{r.imprint:.2f}", r.kept) for r in tables["kept"].itertuples()]
        question = "which were kept best and worst?"
        yield _section("extremes", question, [("Document", "Imprint", "Kept"), *rows])
    if "verbatim" in tables:
        counts = tables["verbatim"].set_index("row").filter(like="verbatim").astype(str)
        rows = [("Stretch", "Verbatim, tokens", "The baseline's")[: 1 + counts.shape[1]]]
        rows += [(row_name(row), *cells) for row, *cells in counts.itertuples()]
        note = "The longest stretches come first."
        if counts.shape[1] > 1:
            note = (
                "Any model can write a common phrase, so the stretches are ranked by how many "
                "tokens longer they are than the baseline's in the same document."
            )
        yield _section("verbatim", "what does the model recite?", rows, note=note)
    if probe := found.probe.metrics:
        rows = [("Probe on", "Balanced accuracy, 95% interval", "The model's lead")]
        rows.append(("The model's activations", show(probe["probe"]), ""))
        rows += [
            (BASELINES[name].capitalize(), show(part), show(part["advantage"]))
            for name, part in probe["baselines"].items()
            if part
        ]
        prompt = found.audit.panel.prompt
        note = found.probe.reason + (f" Prompt: {prompt.text!r}." if prompt else "")
        question = f"can it tell {probe['probe']['early']} from {probe['probe']['late']}?"
        grid = grid_view(tables["grids"], tables["grid_scores"], items.order)
        yield _section("probe", question, rows, note=note, views=[grid])
