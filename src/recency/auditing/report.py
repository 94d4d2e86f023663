"""An audit's figures and page."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recency.auditing.verdict import BASELINES
from recency.evidence.verdicts import NOT_RUN, show
from recency.figures import style
from recency.figures.standard import grid_figure
from recency.report.page import Section, write_page
from recency.results import Result


def rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """The model's and each baseline's name, accuracy, lead and verdict, as text."""
    found = [("The model's activations", show(metrics["probe"]), "", metrics["verdict"]["label"])]
    for name, text in BASELINES.items():
        part = metrics["baselines"][name]
        cells = (show(part), show(part["advantage"]), "") if part else ("", "", NOT_RUN)
        found.append((text.capitalize(), *cells))
    return found


def write_audit_report(result: Result, folder: Path) -> None:
    """Write report.html and figures/ into `folder`."""

    def draw() -> style.Figures:
        figure, (axes,) = style.panels(size=(6, 3.4))
        style.densities(
            axes,
            result.tables["scores"],
            "Each entity's recency score",
            metrics["order"].split(" < "),
        )
        return {"grid": grid_figure(result.tables["grid"]), "scores": figure}

    metrics = result.metrics
    style.save_figures(draw, folder / "figures")
    section = Section(
        "audit",
        f"can a probe tell {metrics['probe']['early']} from {metrics['probe']['late']}?",
        rows(metrics),
        f"Cohorts, oldest first: {metrics['order']}. Prompt: {metrics['prompt']!r}.",
        sorted((folder / "figures").glob("*.png")),
        json.dumps(metrics, indent=2, ensure_ascii=False),
    )
    notes = [f"Verdict: {metrics['verdict']['label']}. {metrics['verdict']['reason']}"]
    columns = ("Probe on", "Balanced accuracy, 95% interval", "The model's lead", "Verdict")
    write_page(folder / "report.html", f"Audit of {metrics['model']}", notes, columns, [section])
