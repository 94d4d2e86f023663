"""Write an audit's tables, figures and page."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from recency.auditing.drawing import draw
from recency.auditing.exploring import Tokens, items_view
from recency.auditing.wording import answer, kept_rows, reader_rows, rows, scorecard, sentences
from recency.evidence.results import Result
from recency.figures import style
from recency.plumbing.files import write_json
from recency.report.page import Opening, Section, without_paths, write_page
from recency.report.views import grid_view
from recency.tables.writing import write_csv

_ONLY_DRAWN = ("grids", "grid_scores")
_HOLDS_TEXT = (
    "This page holds your training text, so share it only where you would share that. "
    "`--no-text` writes one without it."
)
_NO_TEXT = (
    "This page leaves out your training text. It still has the labels of cohorts and covariates, "
    "and any prompt. The audit's other files do hold the text."
)


def write_audit(
    result: Result,
    order: list[str],
    folder: Path,
    tokens: Tokens | None = None,
    with_text: bool = True,
) -> None:
    """Write the tables, figures/, report.html and metrics.json into `folder`.

    Args:
        result: The audit's metrics and tables.
        order: The cohorts, oldest first.
        folder: Where to write.
        tokens: The documents' tokens, which the page shades.
        with_text: Whether the page may hold the documents' texts or the entities' names.
    """
    metrics = result.metrics
    for name, table in result.tables.items():
        if name not in _ONLY_DRAWN:
            write_csv(table, folder / f"{name}.csv", exact=("time", "step", "trained", "measured"))
    style.save_figures(lambda: draw(result, order), folder / "figures")
    *sections, last = _sections(result, order, folder / "figures", with_text)
    shared = without_paths(metrics)
    sections.append(replace(last, details=json.dumps(shared, indent=2, ensure_ascii=False)))
    notes = [f"Warning: {text}" for text in metrics["warnings"].values()]
    notes.append(_HOLDS_TEXT if with_text else _NO_TEXT)
    columns, said = ("Question", "Measured", "Verdict"), sentences(metrics)
    opening = Opening(
        answer(metrics),
        items_view(result, order, tokens, with_text),
        Section("scorecard", "The audit's questions", scorecard(metrics), columns=columns),
        {
            "The grounds for this answer": [said["log"], said["order"]],
            "What was read": [said["read"]],
        },
    )
    write_page(folder / "report.html", f"Audit of {shared['model']}", notes, (), sections, opening)
    write_json(folder / "metrics.json", metrics)


def _sections(
    result: Result, order: list[str], figures: Path, with_text: bool
) -> Iterator[Section]:
    metrics, verdict, said = result.metrics, result.metrics["verdict"], sentences(result.metrics)

    def drawn(*names: str) -> list[Path]:
        return [path for name in names if (path := figures / f"{name}.png").exists()]

    row = (verdict["log_reason"], verdict["log"])
    yield Section("log", "is this the model's log?", [row], columns=("Test", "Verdict"))
    yield Section(
        "order",
        "are later items known better because they are later?",
        reader_rows(metrics),
        said["order"],
        drawn("order", "checkpoints"),
        columns=("Reader", "Rank correlation with time", "Adjusted", "Verdict"),
    )
    if metrics["kept"]:
        columns = ("Documents", "Imprint, nats a token", "Share kept", "Half-life")
        table, images = kept_rows(metrics["kept"]), drawn("imprint", "profile")
        yield Section(
            "kept", "what did the model keep?", table, said["kept"], images, columns=columns
        )
    if metrics["kept"] and with_text:
        listed = [
            (
                row.text if len(row.text) <= 240 else f"{row.text[:120]} … {row.text[-120:]}",
                f"{row.imprint:.2f}",
                row.kept,
            )
            for row in result.tables["kept"].itertuples()
        ]
        question = "which were kept best and worst?"
        yield Section(
            "documents", question, listed, columns=("Text", "Imprint", "Kept"), defines=False
        )
    if "probe" in metrics:
        grids = [result.tables[name] for name in _ONLY_DRAWN if name in result.tables]
        yield Section(
            "audit",
            f"can a probe tell {metrics['probe']['early']} from {metrics['probe']['late']}?",
            rows(metrics),
            f"{said['found']} Prompt: {metrics['prompt']!r}.",
            drawn("scores") if grids else drawn("grid", "scores"),
            columns=("Probe on", "Balanced accuracy, 95% interval", "The model's lead", "Verdict"),
            views=[grid_view(grids[0], grids[1], order)] if grids else [],
        )
