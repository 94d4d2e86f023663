"""Turn what an audit's models read into its findings, and those into its metrics."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from recency.auditing.findings import probing, record
from recency.auditing.findings.imprints import Imprints, Kept
from recency.auditing.findings.losses import (
    BEFORE,
    LOSS,
    REPLAYED,
    Change,
    Course,
    Group,
    Ledger,
    estimate,
    sign,
)
from recency.auditing.findings.order import Order, Trends
from recency.auditing.findings.verbatim import recall
from recency.auditing.inputs.items import DOCUMENTS, EVERY
from recency.auditing.preparing import Prepared
from recency.auditing.running.lineage import Member
from recency.auditing.running.panel import Reading
from recency.auditing.running.reading import EACH_DOCUMENT, alias
from recency.evidence.intervals import Estimate
from recency.evidence.results import plain
from recency.plumbing.manifests import versions

Readings = Mapping[Member | None, Reading]
_NO_RECORD = (
    "Only a log that matches the model shows a random order. Record one with log_exposures."
)
_NO_START = "It needs the model from which the run started. Give that as --baseline-model."
_NO_IMPRINT = "It compares how the loss fell on trained documents and on never-trained ones."


@dataclass(frozen=True)
class Findings:
    """All that an audit found. A part that its inputs do not allow is empty or None.

    Attributes:
        audit: What was audited.
        log: Whether the record confirms the model and the log.
        changes: Each group's measures under the baseline and the model, by the measure's name.
        courses: What became of each stage's groups, by the measure's name.
        checkpoints: The mean loss under each checkpoint that the user named, by its name.
        readers: Each score's rank correlation with time.
        order: The exact test of order.
        no_order: Why there is no such test, and what would allow one.
        kept: The imprints.
        verbatim: What the model reproduces word for word.
        probe: What the probe tells apart.
        tables: The tables to write and to draw, by name.
    """

    audit: Prepared
    log: record.Confirmation
    changes: dict[Group, dict[str, Change]]
    courses: dict[Group, dict[str, Course]]
    checkpoints: dict[str, Estimate | None]
    readers: dict[str, Any]
    order: Order | None
    no_order: str | None
    kept: Kept
    verbatim: dict[str, Any] | None
    probe: probing.Probed
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def trend(self) -> Estimate | None:
        """The adjusted rank correlation with time of the first reader."""
        return next((part["adjusted"] for part in self.readers.values()), None)

    @property
    def known_better(self) -> str | None:
        """Which items that correlation clearly favours: the earlier, the later or neither."""
        return {1: "later", -1: "earlier"}.get(sign(self.trend))


def conclude(audit: Prepared, readings: Readings, draft: Path) -> Findings:
    """Answer an audit's questions from each model's reading, and save any probe in `draft`."""
    items, lineage, seed = audit.panel.items, audit.lineage, audit.options.seed
    model, baseline = readings[lineage.model], readings.get(lineage.baseline)
    readers, log = Trends(items, model, baseline, seed), record.confirm(lineage, audit.log, items)
    tested: Order | str = _NO_RECORD if log.verdict != record.MATCHES else _NO_START
    if log.verdict == record.MATCHES and lineage.is_descent:
        by_trainer = all(mark.data for mark in lineage.marks) and not audit.options.shuffled
        tested = readers.exact_test(by_trainer)
    order, no_order = (None, tested) if isinstance(tested, str) else (tested, None)
    probe, correlations = probing.run(audit, model, baseline, order, draft), readers.correlations()
    if correlations and probe.scores is not None:
        correlations["activations"] = readers.probe(probe.scores, probe.rivals)
    scores = pd.DataFrame({"entity": items.names, "cohort": items.cohorts, "time": items.times})
    scores = scores.assign(tokens=readers.tokens, **readers.values, lr=items.rates)
    checkpoints, tables = _follow(audit, readers, readings)
    changes: dict[Group, dict[str, Change]] = {}
    courses: dict[Group, dict[str, Course]] = {}
    wanted = ["--baseline-model"] * (not baseline) + ["--held-out"] * (not audit.holds_out)
    wanted = wanted if items.kind == DOCUMENTS else ["--documents with no --entities"]
    no_imprint = f"{_NO_IMPRINT} Give {' and '.join(wanted)}."
    kept, verbatim = Kept(len(items.held_out.names), imprint_reason=no_imprint), None
    if items.kind == DOCUMENTS:  # `entity` is just the opening, which documents may share
        ledger = Ledger(items, model)
        changes = ledger.changes(baseline)
        courses, staged = ledger.through({n: readings[m] for n, m in audit.moments.items()})
        verbatim, recalled, tables["verbatim"] = recall(audit.panel, model, baseline)
        scores = scores.assign(entity=list(map(alias, items.names)), text=items.names, **recalled)
        tables |= {**staged, "change": _change_table(changes)}
    if baseline and audit.holds_out:
        imprints = Imprints(items, baseline, model, seed)
        kept, imprinted = imprints.measure()
        scores = scores.assign(
            imprint=imprints.values, imprint_total=imprints.values * readers.tokens
        )
        tables |= imprinted
    scores = scores.join(probe.columns)
    scores = scores.join(items.first_labels.rename(columns={n: f"{n} (kept)" for n in scores}))
    tables |= {**probe.tables, "scores": scores}
    found = (changes, courses, checkpoints, correlations, order, no_order, kept, verbatim, probe)
    return Findings(audit, log, *found, tables)


def _follow(
    audit: Prepared, readers: Trends, readings: Readings
) -> tuple[dict[str, Estimate | None], dict[str, pd.DataFrame]]:
    """Return the mean loss under each checkpoint, and a table of that for each cohort."""
    items, means, rows = readers.items, {}, []
    for member in audit.lineage.checkpoints:
        losses = readers.of(readings[member]) / readers.tokens
        means[member.name] = estimate(losses)
        about = {"checkpoint": member.name, "step": member.mark and member.mark.step}
        rows += [
            {**about, "cohort": name, **(estimate(losses[items.cohorts == name]) or {})}
            for name in items.order
        ]
    return means, {"checkpoints": pd.DataFrame(rows)} if rows else {}


def _change_table(changes: Mapping[Group, Mapping[str, Change]]) -> pd.DataFrame:
    return pd.DataFrame(
        {**group._asdict(), "measure": name, "before": before, "now": now, **(change or {})}
        for group, measures in changes.items()
        for name, (before, now, change) in measures.items()
    )


def _nested(figures: Mapping[Group, Mapping[str, Change | Course]]) -> dict[str, Any]:
    """Nest groups by stage, column, value and kind, with their other measures inside the loss's."""
    nested: dict[str, Any] = {}
    for (stage, covariate, level, kind, count), measures in figures.items():
        parts = {name: part._asdict() for name, part in measures.items()}
        by_kind = nested.setdefault(stage, {}).setdefault(covariate, {}).setdefault(level, {})
        by_kind[kind] = {"count": count, **parts.pop(LOSS), **parts}
    return nested


def metrics_of(found: Findings) -> dict[str, Any]:
    """Return the findings as the nested dicts of metrics.json."""
    audit, order = found.audit, found.order
    items, lineage, target = audit.panel.items, audit.lineage, audit.lineage.model.target
    changes, courses = _nested(found.changes), _nested(found.courses)
    stages = {
        stage.name: {
            "last_step": items.end and stage.last,
            "has_start": moment in audit.moments,
            "trained_again": sum(
                group.count
                for group in found.courses
                if group[:4] == (stage.name, EVERY, EVERY, REPLAYED)
            ),
            "by": courses.get(stage.name, {}),
        }
        for moment, stage in enumerate(items.stages)
    }
    verdict = {
        "log": found.log.verdict,
        "log_reason": found.log.reason,
        "order": order and order.verdict,
        "order_reason": found.no_order,
        "p_value": order and order.correlation["p_value"],
        "known_better": found.known_better,
        "found": found.probe.found,
        "label": found.probe.label,
        "reason": found.probe.reason,
    }
    settings = {
        **audit.prober.probe.model_dump(exclude={"pool"}),
        "seed": audit.options.seed,
        "baseline_model": lineage.baseline and lineage.baseline.name,
        "dtype": target.how.dtype,
    }
    metrics = {
        "verdict": verdict,
        "models": {
            member.name: {"step": member.mark and member.mark.step} for member in audit.members
        },
        "recorded_step": lineage.place and lineage.place.step,
        "items": items.kind,
        "documents": audit.counts,
        "change": changes.get(EVERY),
        "stages": stages if courses else None,
        "general": next(iter(courses[BEFORE][EVERY][EVERY].values()))
        if BEFORE in courses
        else None,
        "checkpoints": found.checkpoints,
        "kept": asdict(found.kept),
        "verbatim": found.verbatim,
        "readers": found.readers,
        "order_test": order and order.correlation,
        **found.probe.metrics,
        "order": " < ".join(items.order),
        "order_source": items.clock.source,
        "clock": items.clock.kind,
        "dropped_rows": dict(items.dropped),
        "model": lineage.model.name,
        "revision": target.revision,
        "weights_hash": target.weights,
        "prompt": audit.panel.prompt.text if audit.panel.prompt else EACH_DOCUMENT,
        "versions": versions(),
        "settings": settings,
    }
    return plain(metrics)
