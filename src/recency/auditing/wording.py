"""Put an audit's answers into plain words, for the terminal, the report and Jupyter."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recency.auditing.inputs.items import DOCUMENTS, EVERY, GENERAL, HELD_OUT, TRAINED
from recency.auditing.verdicts.claims import CHANGES, MATCHES, SAME_ORDER
from recency.evidence.permutation import NO_EVIDENCE
from recency.evidence.verdicts import NOT_RUN, WITHHELD, show

Metrics = Mapping[str, Any]
STAGE_COLUMNS: tuple[str, ...] = (
    "Stage",
    "Source",
    "Documents",
    "Learned",
    "Lost since",
    "Left",
    "Most lost in",
)
_WIDTH = 100
_MOST_LINES = 24  # of the table in a terminal


class Answer(NamedTuple):
    """One of an audit's answers: its short name, its question, its verdict and why."""

    name: str
    question: str
    verdict: str
    reason: str

    @property
    def line(self) -> str:
        """The verdict and its reason, or the reason alone for a measurement."""
        return self.reason if self.verdict == "measured" else f"{self.verdict}. {self.reason}"


def brief(estimate: Metrics | None, form: str = ".2f") -> str:
    """Format an estimate with its interval, or return "" for none."""
    if not estimate:
        return ""
    value, low, high = (format(estimate[key], form) for key in ("value", "ci_low", "ci_high"))
    return f"{value} [{low}, {high}]"


def _groups(metrics: Metrics) -> Iterator[tuple[str, str, str, Metrics]]:
    """Yield the stage, source, kind of documents and summary of any general text and each source.

    A whole stage comes before its sources, unless one of them has all its documents.
    """
    if general := metrics["general"]:
        yield "none", GENERAL, HELD_OUT, general
    for stage, about in (metrics["stages"] or {}).items():
        named = {name: levels for name, levels in about["by"].items() if name != EVERY}
        sources = [
            (stage, f"{name}: {level}" if len(named) > 1 else level, kind, part)
            for name, levels in named.items()
            for level, kinds in levels.items()
            for kind, part in kinds.items()
        ]
        for kind, whole in about["by"].get(EVERY, {}).get(EVERY, {}).items():
            if (kind, whole) not in [source[2:] for source in sources]:
                yield stage, EVERY, kind, whole
        yield from sources


def stage_rows(metrics: Metrics, most: int | None = None) -> list[tuple[str, ...]]:
    """Return the table of source by stage, as text under `STAGE_COLUMNS`.

    With `most`, it has only that many of the largest groups, in their usual order.
    """
    groups = [group for group in _groups(metrics) if group[3]["learned"] or group[3]["lost"]]
    largest = sorted(range(len(groups)), key=lambda place: -groups[place][3]["count"])[:most]
    return [
        (
            stage,
            source,
            f"{part['count']:,} {kind}",
            brief(part["learned"]),
            brief(part["lost"]),
            "none" if part["left"] and part["left"]["ci_high"] <= 0 else brief(part["left"], ".0%"),
            part["taken_by"]["stage"] if part["taken_by"] else "",
        )
        for stage, source, kind, part in (groups[place] for place in sorted(largest))
    ]


def forgetting(metrics: Metrics) -> str:
    """Say in one sentence what was forgotten the most, if there is more than one stage.

    That is the largest of the rises in loss that are clearly above zero, with trained documents
    before all others.
    """
    stages = metrics["stages"] or {}
    if len(stages) < 2:
        return ""
    if not (clear := [group for group in _groups(metrics) if group[3]["taken_by"]]):
        ends = zip(stages, list(stages.values())[1:], strict=False)
        if unknown := [name for name, following in ends if not following["has_start"]]:
            return (
                f"What was lost since stage {', '.join(unknown)} is unknown, since the model at "
                "its end was not found."
            )
        return "No stage's documents are clearly known less well than when that stage ended."
    stage, source, kind, part = max(clear, key=lambda g: (g[2] == TRAINED, g[3]["lost"]["value"]))
    documents = "its documents" if kind == TRAINED else "its held-out documents"
    if part is metrics["general"]:
        documents = GENERAL
    elif part != stages[stage]["by"][EVERY][EVERY].get(kind):  # The stage has other sources too.
        documents += f" ({source})"
    taker = f"stage {part['taken_by']['stage']} took the most"
    rise = f"rose by {part['lost']['value']:.2f} nats a token"
    if not part["left"]:
        since = "training began" if documents == GENERAL else f"stage {stage}"
        return f"Since {since}, the loss on {documents} {rise}; {taker}."
    share = part["left"]["value"]
    left = f"{share:.0%} of that is left" if share > 0 else "none of that is left"
    return (
        f"Stage {stage} lowered the loss on {documents} by {part['learned']['value']:.2f} nats a "
        f"token; {left}, and {taker}."
    )


def stage_notes(metrics: Metrics) -> list[str]:
    """Say which models of the run were missing or left out, and which documents were replayed."""
    notes = [f"Left out {label}: {why}." for label, why in metrics["left_out_checkpoints"].items()]
    stages = metrics["stages"] or {}
    if len(stages) > 1 and (
        missing := [n for n, about in stages.items() if not about["has_start"]]
    ):
        notes.append(
            f"The model at the start of stage {', '.join(missing)} was not found. Name the first "
            "with --baseline-model and the others with --checkpoints; the log's record places them."
        )
    notes += [
        f"{about['trained_again']:,} of stage {name}'s documents were trained on again later, and "
        "what that taught counts as left."
        for name, about in stages.items()
        if about["trained_again"]
    ]
    return notes


def share_text(share: Metrics) -> str:
    """Say what a share kept is, and which documents it rests on."""
    return (
        f"{brief(share, '.0%')} after {share['age']:.0f} steps, on the {share['documents']:,} "
        f"documents that were last trained on by step {share['trained_by']}"
    )


def _kept(metrics: Metrics) -> tuple[str, str]:
    if doubts := CHANGES.doubts(metrics):
        return WITHHELD, doubts[0]
    if not (kept := metrics["kept"]):
        return NOT_RUN, "It needs --baseline-model, and an evaluation set or --held-out."
    if not kept["imprint"]:
        return WITHHELD, kept["imprint_reason"]
    said = (
        f"the loss fell by {brief(kept['imprint'])} nats a token more than on {kept['held_out']:,} "
        "never-trained documents. That difference is the imprint."
    )
    if kept["share"]:
        said += f" The share of it that is left is {share_text(kept['share'])}."
    if kept["half_life"]:
        said += f" Its half-life is {brief(kept['half_life'], '.0f')} steps."
    return "measured", said


def _verbatim(verbatim: Metrics) -> str:
    worst = verbatim["worst"]
    said = f"the model reproduces {worst['verbatim']} tokens in a row of document {worst['row']}"
    if "baseline_verbatim" in worst:
        said += f", where the baseline managed {worst['baseline_verbatim']}"
    return f"{said}. verbatim.csv lists the worst."


def answers(metrics: Metrics) -> list[Answer]:
    """Return each of the audit's questions with its answer."""
    verdict, items = metrics["verdict"], metrics["items"]
    order, found = "Are later cohorts known better?", []
    if metrics["documents"]:
        order = f"Are later {items} known better because they are later?"
        found = [Answer("Log", "Is this the model's log?", verdict["log"], verdict["log_reason"])]
    found.append(Answer("Order", order, verdict["order"], verdict["order_reason"]))
    if items == DOCUMENTS:
        found.append(Answer("Kept", "How much of them did the model keep?", *_kept(metrics)))
        recalled = _verbatim(metrics["verbatim"])
        found.append(Answer("Verbatim", "What can it recite?", "measured", recalled))
    reason = verdict["reason"]
    if "probe" in metrics:
        reason = f"Its accuracy is {show(metrics['probe'])}. {reason}"
    if verdict["found"]:
        reason += (
            " That alone is no evidence of time: a probe finds any difference that was taught."
        )
    question = "Can a probe on the activations tell the first cohort from the last?"
    return [*found, Answer("Probe", question, verdict["label"], reason)]


def answer(metrics: Metrics) -> str:
    """Give the audit's main answer in one plain sentence."""
    if sentence := forgetting(metrics):
        return sentence
    verdict, items, kept = metrics["verdict"], metrics["items"], metrics["kept"]
    if metrics["clock"] == "none" and kept and kept["imprint"]:
        return (
            f"The loss on these documents fell by {brief(kept['imprint'])} nats a token more than "
            "on documents that were never trained on."
        )
    if not metrics["documents"]:
        if verdict["order"] == NO_EVIDENCE:
            return f"There is no evidence that {items} are known better for being later."
        return f"The model knows the {verdict['known_better']} {items} better."
    log = {
        MATCHES: "This is the model's log",
        SAME_ORDER: "The model was trained in this order",
    }.get(verdict["log"], "The audit cannot confirm that the model was trained in this order")
    order = f"there is no evidence that {items} are known better for being later"
    if verdict["order"] != NO_EVIDENCE:
        order = verdict["order_reason"].split(".")[0].replace("The model", "it")
    return f"{log}, and {order}."


def what_was_read(metrics: Metrics) -> list[str]:
    """Say how the items and their order were read, and which rows were left out."""
    counts, said = metrics["documents"] or {}, []
    if "sampled" in counts:
        said.append(
            f"Read {counts['sampled']:,} distinct documents from {counts['rows']:,} rows; "
            f"{counts['cut']:,} were cut, and none has over {counts['max_tokens']} tokens."
        )
    if metrics["clock"] != "none":
        said.append(f"Cohorts, oldest first: {metrics['order']} ({metrics['order_source']}).")
    dropped = metrics["dropped_rows"].items()
    return said + [f"Dropped {n:,} {'row' if n == 1 else 'rows'}: {why}." for why, n in dropped]


def aligned(rows: list[tuple[str, ...]]) -> list[str]:
    """Set the rows of a table as lines, without the columns that are empty below the header."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def _table(metrics: Metrics) -> list[str]:
    """Set the table of source by stage as lines, if there are several of either."""
    rows = stage_rows(metrics)
    if not rows or max(len({row[:2] for row in rows}), len(metrics["stages"])) < 2:
        return []
    lines = ["Changes in loss, in nats a token, with 95% intervals:"]
    lines += aligned([STAGE_COLUMNS, *stage_rows(metrics, _MOST_LINES)])
    if len(rows) > _MOST_LINES:
        lines.append(f"These are the largest groups, and the report has all {len(rows)}.")
    return [*lines, ""]


def _wrapped(*paragraphs: str) -> list[str]:
    wrap = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False).wrap
    return [line for text in paragraphs for line in wrap(text) or [""]]


def summary(metrics: Metrics) -> str:
    """Return what the command prints: the answers, the table of sources, and what was read.

    For a run in stages the table is the main answer, and comes first.
    """
    asked = [a for a in answers(metrics) if a.name != "Probe" or a.verdict != NOT_RUN]
    said, table = (
        _wrapped(answer(metrics), "", *(f"{a.name}: {a.line}" for a in asked), ""),
        _table(metrics),
    )
    lines = table + said if len(metrics["stages"] or ()) > 1 else said + table
    lines += _wrapped(*stage_notes(metrics), *what_was_read(metrics))
    # A label of the user's must not reach the terminal as a control sequence.
    return "\n".join(
        "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines
    )
