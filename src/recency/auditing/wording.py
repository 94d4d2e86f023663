"""Put an audit's results into words, for the terminal, the report and Jupyter."""

from collections.abc import Mapping
from typing import Any

from recency.auditing.verdicts.cautions import CONTROLLED, EXACT, FOUND_ALONE, RANDOM
from recency.auditing.verdicts.controls import BASELINES
from recency.auditing.verdicts.matching import MATCHES
from recency.auditing.verdicts.ordering import READERS
from recency.evidence.permutation import NO_EVIDENCE, REVERSED, SUPPORTED
from recency.evidence.verdicts import LEVEL, NOT_RUN, show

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
        "Kept: not measured. That is for audits of documents, and needs --baseline-model and "
        "never-trained documents (--held-out)."
    )
    if part := metrics["kept"]:
        _, imprint, share, life = kept_rows(part)[0]
        kept = (
            f"Kept: the loss fell by {imprint} nats a token more than on {part['held_out']:,} "
            "never-trained documents."
        )
        kept += f" The share that is left is {share}. Half-life: {life}." if share else ""
    inexact = CONTROLLED if "control_gap" in metrics["readers"] else EXACT
    caveat = FOUND_ALONE if "probe" in metrics else ""
    return {
        "read": read,
        "log": f"Log: {verdict['log']}. {verdict['log_reason']}",
        "order": f"Order: {verdict['order']}. {verdict['order_reason']} "
        + (RANDOM if metrics["shuffled"] else inexact),
        "kept": kept,
        "found": f"Verdict: {verdict['label']}, on whether the cohorts are told apart. "
        f"{verdict['reason']} {caveat}".strip(),
    }


def answer(metrics: Mapping[str, Any]) -> str:
    """Answer the questions about the log and about order in one plain sentence."""
    verdict, items = metrics["verdict"], metrics["items"]
    record = "log" if metrics["documents"] else "order of cohorts"
    log = f"This {record} matches the model"
    if verdict["log"] != MATCHES:
        log = f"The test cannot confirm that this {record} is the model's"
    order = {
        SUPPORTED: f"the model knows later {items} better than earlier ones",
        REVERSED: f"the model knows earlier {items} better than later ones",
    }.get(verdict["order"], f"there is no evidence that {items} are known better for being later")
    return f"{log}, and {order}."


def scorecard(metrics: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return each of the audit's questions with what was measured and its verdict, as text."""
    verdict, kept = metrics["verdict"], metrics["kept"]
    reader = metrics["readers"].get(verdict.get("order_reader"))
    correlation = f"rank correlation with time {show(reader['adjusted'])}" if reader else ""
    if reader and verdict["order"] == NO_EVIDENCE and reader["adjusted"]["p_value"] <= LEVEL:
        correlation += ", but time may not be its cause"
    p_value = verdict["log_p_value"]
    return [
        ("Is this the model's log?", f"p = {p_value:.4f}" if p_value else "", verdict["log"]),
        ("Are later items known better because they are later?", correlation, verdict["order"]),
        (
            "What was kept? The mean imprint",
            f"{show(kept['imprint'])} nats a token" if kept else "",
            "measured" if kept else NOT_RUN,
        ),
        (
            "Can a probe tell the first cohort from the last? That alone is no evidence of time",
            f"accuracy {show(metrics['probe'])}" if "probe" in metrics else "",
            verdict["label"],
        ),
    ]
