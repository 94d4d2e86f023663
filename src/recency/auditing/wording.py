"""Put an audit's findings into words and tables, once for the terminal, the page and Jupyter."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from recency.auditing.concluding import Findings
from recency.auditing.findings import record
from recency.auditing.findings.losses import (
    ANSWERS,
    BEFORE,
    LOSS,
    PROMPTS,
    REPEATED,
    REPLAYED,
    RIGHT,
    Group,
    sign,
)
from recency.auditing.findings.order import READERS
from recency.auditing.inputs.items import EVERY, GENERAL, HELD_OUT, TRAINED
from recency.evidence.permutation import REVERSED, SUPPORTED
from recency.evidence.verdicts import WITHHELD, show

_WIDTH = 100
_MEASURES = {
    LOSS: "loss",
    ANSWERS: "answers' loss",
    PROMPTS: "prompts' loss",
    RIGHT: "answered right",
}
_QUESTIONS = {
    "Log": "Is this the model's log?",
    "Order": "Does the order of training show?",
    "Kept": "What is left of single documents?",
    "Probe": "Can a probe tell early from late?",
}
ADJECTIVES = {TRAINED: "trained", HELD_OUT: "held-out", REPLAYED: "replayed", REPEATED: "repeated"}
Figure = TypeVar("Figure")
Table = list[tuple[str, ...]]  # Its first row has the headings.


class Answer(NamedTuple):
    """One of an audit's answers: its short name, its question, any verdict, and its sentences."""

    name: str
    question: str
    verdict: str
    reason: str

    @property
    def line(self) -> str:
        """The verdict and its reason, or the reason alone for a measurement."""
        return f"{self.verdict}. {self.reason}" if self.verdict else self.reason


class Account(NamedTuple):
    """All that an audit says, in the order in which it says it.

    Attributes:
        headline: What happened.
        cautions: What a reader must know before the numbers.
        tables: The tables of losses, by their titles.
        answers: The further answers.
        read: Which models and rows were read.
    """

    headline: str
    cautions: list[str]
    tables: dict[str, Table]
    answers: list[Answer]
    read: list[str]


def account(found: Findings) -> Account:
    """Word an audit's findings."""
    tables = {
        "The baseline and the model, with losses in nats a token": _change_table(found),
        "The stages, with changes in loss": _stage_table(found),
    }
    return Account(
        " ".join(filter(None, [_what_happened(found), _forgetting(found)])),
        list(_cautions(found)),
        {title: _without_empty_columns(rows) for title, rows in tables.items() if rows[1:]},
        list(_answers(found)),
        list(_what_was_read(found)),
    )


def brief(estimate: Mapping[str, Any] | None, form: str = ".2f") -> str:
    """Format an estimate with its interval, or return "" for none."""
    if not estimate:
        return ""
    if estimate["ci_low"] is None:
        return f"{estimate['value']:{form}} [no interval]"
    value, low, high = (format(estimate[key], form) for key in ("value", "ci_low", "ci_high"))
    return f"{value} [{low}, {high}]"


def _shown(figures: Mapping[Group, Figure]) -> Iterator[tuple[Group, str, Figure]]:
    """Yield each group with its source in words. A source that is a whole stage replaces that."""
    parts = {(g.stage, g.documents, g.count) for g in figures if g.covariate != EVERY}
    columns = {group.covariate for group in figures} - {EVERY}
    for group, figure in figures.items():
        if group.covariate != EVERY:
            yield group, f"{group.covariate}: " * (len(columns) > 1) + group.level, figure
        elif (group.stage, group.documents, group.count) not in parts:
            yield group, GENERAL if group.stage == BEFORE else EVERY, figure


def _change_table(found: Findings) -> Table:
    rows: Table = [("Source", "Documents", "Measure", "Before", "Now", "Change")]
    several = any(len(measures) > 1 for measures in found.changes.values())
    has_kinds = any(group.documents != TRAINED for group in found.changes)
    for group, source, measures in _shown(found.changes):
        for name, (before, now, change) in measures.items():
            form = ".0%" if name == RIGHT else ".2f"
            count = f"{group.count:,}" + f" {group.documents}" * has_kinds
            about = source, count, _MEASURES[name] * several
            start = "" if before is None else format(before, form)
            rows.append((*about, start, format(now, form), brief(change, f"+{form}")))
    return rows


def _stage_table(found: Findings) -> Table:
    headings = "Stage,Source,Documents,Measure,Learned,Lost since,Left,Most lost in,Measured across"
    rows: Table = [tuple(headings.split(","))]
    several = any(len(measures) > 1 for measures in found.courses.values())
    for group, source, measures in _shown(found.courses):
        stage = "none" if group.stage == BEFORE else group.stage
        for name, (learned, lost, left, taker, across) in measures.items():
            if (learned or lost) and len(found.audit.panel.items.stages) > 1:
                about = (
                    stage,
                    source,
                    f"{group.count:,} {group.documents}",
                    _MEASURES[name] * several,
                )
                share = "none" if sign(left) < 0 else brief(left, ".0%")
                taken = taker["stage"] if taker else ""
                rows.append((*about, brief(learned), brief(lost), share, taken, across or ""))
    return rows


def _without_empty_columns(rows: Table) -> Table:
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


def _what_happened(found: Findings) -> str:
    """Say how the loss changed. Training is named as the cause unless the record denies that."""
    lineage = found.audit.lineage
    whole = {g.documents: (g, m) for g, m in found.changes.items() if g[:2] == (EVERY, EVERY)}
    if not whole:
        return _known_better(found)
    group, measures = whole[TRAINED]
    before, now, change = measures[LOSS]
    these = f"these {group.count:,} documents" if group.count > 1 else "this document"
    if cut := (found.audit.counts or {}).get("cut"):
        these += f" ({cut:,} cut short, and read only up to there)"
    if lineage.baseline is None:
        return (
            f"The model's loss on {these} is {now:.2f} nats a token. To see how training changed "
            "that, give --baseline-model."
        )
    if not lineage.is_descent:
        return (
            f"The loss on {these} is {now:.2f} nats a token under {lineage.model.name}, and "
            f"{before:.2f} under {lineage.baseline.name}."
        )
    said = {
        1: f"Training made this model worse on {these}: their loss rose",
        0: f"Training did not clearly change the loss on {these}, which went"
        if change and change["ci_low"] is not None
        else f"The loss on {these} went",
        -1: f"Training lowered the loss on {these}",
    }[sign(change)] + f" from {before:.2f} to {now:.2f} nats a token."
    if part := measures.get(ANSWERS):
        said += f" On the answers alone it went from {part.before:.2f} to {part.now:.2f}."
    if (part := measures.get(RIGHT)) and part.before is not None:
        said += (
            f" Greedy decoding gets {part.now:.0%} of the answers right. Before training it got "
            f"{part.before:.0%}."
        )
    if HELD_OUT in whole and sign((held := whole[HELD_OUT][1][LOSS]).change) > 0:
        said += f" On held-out documents the loss rose from {held.before:.2f} to {held.now:.2f}."
    return said


def _forgetting(found: Findings) -> str:
    """Name the largest clear rise in loss since a stage, with trained documents before others."""
    stages = len(found.audit.panel.items.stages)
    courses = [(group, source, m[LOSS]) for group, source, m in _shown(found.courses)]
    if not (clear := [part for part in courses if part[2].taken_by]) or stages < 2:
        measured = stages > 1 and {*range(1, stages)} <= {*found.audit.moments}
        return "No stage's documents are clearly known less well than at its end." * measured
    group, source, course = max(
        clear, key=lambda part: (part[0].documents == TRAINED, (part[2].lost or {})["value"])
    )
    assert course.lost and course.taken_by
    documents = f"the {ADJECTIVES[group.documents]} documents of stage {group.stage}"
    documents += f" ({source})" * (source not in (EVERY, group.stage))
    said = f"{GENERAL if group.stage == BEFORE else documents}, whose loss has risen by "
    said += f"{course.lost['value']:.2f}, most of all in stage {course.taken_by['stage']}"
    if course.left:
        share = course.left["value"]
        said += f"; {f'{share:.0%}' if share > 0 else 'none'} of their gain is left"
    return f"The most was lost on {said}."


def _cautions(found: Findings) -> Iterator[str]:
    audit, lineage = found.audit, found.audit.lineage
    if lineage.has_weights and found.log.verdict != record.MATCHES:
        yield found.log.reason
    if lineage.place and lineage.baseline and not lineage.is_descent:
        yield (
            f"The record does not have {lineage.baseline.name} before this model, so the two may "
            "differ by more than this training, or be swapped."
        )
    if lineage.place and lineage.place.weights and lineage.place.weights.is_quantised:
        yield (
            "This adapter was trained on a quantised model. Each model is read as its files load, "
            "so unless those are quantised, its losses differ from the training's."
        )
    stages = audit.panel.items.stages[:-1] if found.courses else ()
    if gone := [stage.name for n, stage in enumerate(stages, 1) if n not in audit.moments]:
        yield (
            f"The model at the end of stage {', '.join(gone)} was not found, so the change is "
            "measured across stages. If you have it, name it with --checkpoints."
        )


def _known_better(found: Findings) -> str:
    kind = found.audit.panel.items.kind
    if not found.trend:
        return f"Too few {kind} have different times to say which are known better."
    said = f"Neither the earlier nor the later {kind} are clearly known better."
    if found.known_better:
        said = f"The {found.known_better} {kind} are known better."
    reader = READERS[next(iter(found.readers))]
    return (
        f"{said} {reader} has a rank correlation with time of {brief(found.trend)}, which does not "
        "say why."
    )


def _answers(found: Findings) -> Iterator[Answer]:
    lineage, items = found.audit.lineage, found.audit.panel.items
    if found.log.verdict == record.MATCHES:
        yield Answer("Log", _QUESTIONS["Log"], *found.log)
    if order := found.order:
        said = {
            SUPPORTED: "Later documents are known better because they are later.",
            REVERSED: "Earlier documents are known better, as Adam's large first steps can cause.",
        }.get(order.verdict, "Neither earlier nor later documents are clearly known better.")
        said += (
            f" Among {order.documents:,} that came in a random order at one rate, the fall in loss "
            f"has a rank correlation with the step of {show(order.correlation)}."
        )
        yield Answer("Order", _QUESTIONS["Order"], order.verdict, said)
    elif found.trend and found.changes and not lineage.marks and len(items.stages) == 1:
        yield Answer("Time", "Which documents are known better?", "", _known_better(found))
    if (kept := found.kept).held_out and lineage.baseline:
        said = (
            f"The imprint is {brief(kept.imprint)} nats a token. That is how much lower the loss "
            f"on the trained documents is than {kept.held_out:,} never-trained ones predict."
        )
        verdict = "" if kept.imprint else WITHHELD
        yield Answer("Kept", _QUESTIONS["Kept"], verdict, kept.imprint_reason or said)
    if verbatim := found.verbatim:
        yield Answer("Verbatim", "What can it recite?", "", recited(verbatim))
    if (probe := found.probe).metrics:
        own = probe.metrics["probe"]
        said = (
            f"It tells the {items.kind} of {_cohort(found, own['early'])} from those of "
            f"{_cohort(found, own['late'])} with an accuracy of {show(own)}. {probe.reason}"
        )
        if probe.found:
            said += (
                " That alone is no evidence of time: a probe finds any difference that was taught."
            )
        yield Answer("Probe", _QUESTIONS["Probe"], probe.label, said)


def unanswered(found: Findings, said: Account) -> list[Answer]:
    """Return the questions that got no answer, each with the reason and what to supply."""
    reasons = {
        "Log": found.log.reason,
        "Order": found.no_order,
        "Kept": found.kept.imprint_reason,
        "Probe": found.probe.reason,
    }
    missing = [name for name in _QUESTIONS if name not in {answer.name for answer in said.answers}]
    return [Answer(name, _QUESTIONS[name], "not answered", reasons[name] or "") for name in missing]


def _cohort(found: Findings, name: str) -> str:
    return f"{'steps' if found.audit.panel.items.clock.kind == 'steps' else 'the cohort'} {name}"


def _what_was_read(found: Findings) -> Iterator[str]:
    audit, lineage, items = found.audit, found.audit.lineage, found.audit.panel.items
    ends = {audit.moments[n]: s.name for n, s in enumerate(items.stages, 1) if n in audit.moments}
    for member in audit.members:
        role = f"end of stage {ends[member]}" if member in ends else "checkpoint"
        role = "start of the run" if member is audit.moments.get(0) else role
        role = {lineage.baseline: "baseline", lineage.model: "model"}.get(member, role)
        step = f", recorded at step {member.mark.step}" if member.mark else ""
        step = step or ", not in the record" * lineage.has_weights
        loss = brief(found.checkpoints.get(member.name))
        loss = loss and f", with a loss of {loss}"
        yield f"{role[0].upper()}{role[1:]}: {member.name}{step}{loss}."
    if not lineage.has_weights:
        yield found.log.reason
    if "sampled" in (counts := audit.counts or {}):
        yield (
            f"Read {counts['sampled']:,} distinct documents from {counts['rows']:,} rows; "
            f"{counts['cut']:,} were cut, and none is read past {counts['max_tokens']:,} tokens."
        )
    if items.clock.kind != "none":
        yield f"Cohorts, oldest first: {' < '.join(items.order)} ({items.clock.source})."
    for why, count in items.dropped.items():
        yield f"Dropped {count:,} {'row' if count == 1 else 'rows'}: {why}."


def aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Set the rows of a table as lines."""
    padded = [[cell.ljust(max(map(len, c))) for cell in c] for c in zip(*rows, strict=True)]
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def printed(said: Account) -> str:
    """Return what the command prints."""
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False)

    def wrapped(*paragraphs: str) -> list[str]:
        return [line for text in paragraphs for line in wrapper.wrap(text)]

    blocks = [wrapped(said.headline, *said.cautions)]
    blocks += [[f"{title} and 95% intervals:", *aligned(t)] for title, t in said.tables.items()]
    blocks += [wrapped(*(f"{a.name}: {a.line}" for a in said.answers)), wrapped(*said.read)]
    # A label of the user's must not reach the terminal as a control sequence.
    return "\n\n".join(
        "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
        for lines in blocks
        if lines
    )


def recited(verbatim: Mapping[str, Any]) -> str:
    """Say where the longest recited stretch is, and the one that training lengthened most."""
    if not verbatim["longest"]:
        return "The model reproduces no token of any document."
    said = (
        f"The longest stretch that the model reproduces has {verbatim['longest']} tokens, and "
        f"is in row {verbatim['longest_row']} of scores.csv."
    )
    worst = verbatim["worst"]
    if "baseline_verbatim" not in worst:
        return said
    before, now = worst["baseline_verbatim"], worst["verbatim"]
    if now <= before:
        return f"{said} No document's stretch is longer than under the baseline."
    return (
        f"{said} The one that grew most, from {before} to {now}, is in row {worst['row']} of "
        "scores.csv."
    )
