"""Word an audit's results, and write its tables, figures and page."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recency.auditing.drawing import draw
from recency.auditing.verdicts.cautions import EXACT, FOUND_ALONE, RANDOM
from recency.auditing.verdicts.controls import BASELINES
from recency.auditing.verdicts.ordering import READERS
from recency.evidence.verdicts import NOT_RUN, show
from recency.figures import style
from recency.plumbing.files import write_json
from recency.recipe.results import Result
from recency.report.page import Section, write_page
from recency.tables import write_csv

_PROBE = "A probe on activations (fitted, so its sign says nothing)"


def rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return the name, accuracy, lead and verdict of the probe and of each baseline, as text."""
    if "probe" not in metrics:
        return []
    table = [("The model's activations", show(metrics["probe"]), "", metrics["verdict"]["label"])]
    for name, text in BASELINES.items():
        part = metrics["baselines"][name]
        cells = (show(part), show(part["advantage"]), "") if part else ("", "", NOT_RUN)
        table.append((text.capitalize(), *cells))
    return table


def reader_rows(metrics: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return each reader's name, plain and adjusted correlation with time, and verdict, as text."""
    verdict, table = metrics["verdict"], []
    for name, part in metrics["readers"].items():
        adjusted = show(part["adjusted"]) if part["adjusted"] else ""
        label = verdict["order"] if name == verdict["order_reader"] else ""
        table.append((READERS.get(name, _PROBE), show(part), adjusted, label))
    if probe := metrics["readers"].get("activations"):
        label = "found" if probe["adds"] else "no evidence"
        table.append(
            (
                "What that probe adds to the losses and the baselines",
                "",
                show(probe["beyond_loss"]),
                label,
            )
        )
    return table


def kept_rows(kept: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return the name, imprint, share kept and half-life of all documents and of each level."""
    groups = {"All documents": (kept["imprint"], kept)}
    for name, levels in kept["by"].items():
        for level, imprint in levels.items():
            groups[f"{name}: {level}"] = imprint, kept["retention_by"].get(name, {}).get(level, {})
    table = []
    for name, (imprint, later) in groups.items():
        share, life = later.get("share"), later.get("half_life")
        decay = (
            "{value:.0f} [{ci_low:.0f}, {ci_high:.0f}] steps".format(**life)
            if life
            else "no clear decay"
        )
        ageing = (f"{show(share)} after {share['age']:.0f} steps", decay) if share else ("", "")
        table.append((name, show(imprint), *ageing))
    return table


def sentences(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Word the results for the terminal and page, as `read`, `log`, `order`, `kept`, `found`."""
    verdict, counts = metrics["verdict"], metrics["documents"] or {}
    read = f"Cohorts, oldest first: {metrics['order']} (order: {metrics['order_source']})."
    if "sampled" in counts:
        read += (
            f" Of {counts['rows']:,} rows, {counts['sampled']:,} distinct documents were read, "
            f"each at its last exposure; {counts['cut']:,} were cut, and none has over "
            f"{counts['max_tokens']} tokens."
        )
    kept = (
        "Kept: not measured. That needs --baseline-model and never-trained documents (--held-out)."
    )
    if part := metrics["kept"]:
        _, imprint, share, life = kept_rows(part)[0]
        kept = (
            f"Kept: the loss fell by {imprint} nats a token more than on {part['held_out']:,} "
            "never-trained documents."
        )
        kept += f" The share that is left is {share}. Half-life: {life}." if share else ""
    caveat = FOUND_ALONE if "probe" in metrics else ""
    return {
        "read": read,
        "log": f"Log: {verdict['log']}. {verdict['log_reason']}",
        "order": f"Order: {verdict['order']}. {verdict['order_reason']} "
        + (RANDOM if metrics["shuffled"] else EXACT),
        "kept": kept,
        "found": f"Verdict: {verdict['label']}, on whether the cohorts are told apart. "
        f"{verdict['reason']} {caveat}".strip(),
    }


def write_audit(result: Result, order: list[str], folder: Path) -> None:
    """Write the tables, figures/, report.html and metrics.json. `order` lists the cohorts."""
    metrics, verdict = result.metrics, result.metrics["verdict"]
    for name, table in result.tables.items():
        write_csv(table, folder / f"{name}.csv", exact=("time", "step", "trained", "measured"))
    style.save_figures(lambda: draw(result, order), folder / "figures")
    *sections, last = _sections(result, folder / "figures")
    sections.append(replace(last, details=json.dumps(metrics, indent=2, ensure_ascii=False)))
    notes = [
        f"Log: {verdict['log']}. Order: {verdict['order']}. "
        f"Cohorts told apart: {verdict['label']}.",
        *(f"Warning: {text}" for text in metrics["warnings"].values()),
        sentences(metrics)["read"],
    ]
    write_page(folder / "report.html", f"Audit of {metrics['model']}", notes, (), sections)
    write_json(folder / "metrics.json", metrics)


def _sections(result: Result, figures: Path) -> Iterator[Section]:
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
        listed = [
            (
                row.text if len(row.text) <= 240 else f"{row.text[:120]} … {row.text[-120:]}",
                f"{row.imprint:.2f}",
                row.kept,
            )
            for row in result.tables["kept"].itertuples()
        ]
        question = "which were kept best and worst?"
        yield Section("documents", question, listed, columns=("Text", "Imprint", "Kept"))
    if "probe" in metrics:
        yield Section(
            "audit",
            f"can a probe tell {metrics['probe']['early']} from {metrics['probe']['late']}?",
            rows(metrics),
            f"{said['found']} Prompt: {metrics['prompt']!r}.",
            drawn("grid", "scores"),
            columns=("Probe on", "Balanced accuracy, 95% interval", "The model's lead", "Verdict"),
        )
