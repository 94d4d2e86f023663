"""Turn what an audit's models read into its metrics and tables, with each answer's premises."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing.inputs.items import DOCUMENTS, EVERY, HELD_OUT
from recency.auditing.preparing import Prepared
from recency.auditing.running.panel import Reading
from recency.auditing.running.reading import EACH_DOCUMENT, alias
from recency.auditing.verdicts import claims, imprints, keeping, premises, probing, schedule, series
from recency.auditing.verdicts.forgetting import BEFORE, StageLosses
from recency.auditing.verdicts.matching import follows_log, only_groups
from recency.auditing.verdicts.ordering import (
    READERS,
    Readers,
    disagreement,
    grounded,
    incomparable,
)
from recency.auditing.verdicts.verbatim import recall
from recency.evidence.results import Result, plain
from recency.evidence.verdicts import premise
from recency.plumbing.manifests import versions

Readings = Mapping[str, Reading]


def conclude(audit: Prepared, readings: Readings, followed: Readings, draft: Path) -> Result:
    """Answer an audit's questions, and save any probe in the folder `draft`.

    Args:
        audit: The audit.
        readings: The losses of the model and of any baseline and control, by role.
        followed: The checkpoints' losses, by label.
        draft: The folder that is being written.
    """
    answers = _Answers(audit, readings, followed)
    answers.order()
    answers.probe(draft)
    if audit.panel.items.kind == DOCUMENTS:
        answers.stages()
        answers.kept()
        answers.verbatim()
    metrics = {key: part for key, part in answers.metrics.items() if key not in _WORKING}
    return Result(plain({**metrics, **_about(audit)}), answers.tables)


_WORKING = ("log_test", "order_test", "no_probe")  # The verdict and the readers repeat these.


class _Answers:
    """Collects the metrics and the tables, one question after another."""

    def __init__(self, audit: Prepared, readings: Readings, followed: Readings) -> None:
        self._audit, self._readings, self._followed = audit, readings, followed
        self._items, lineage = audit.panel.items, audit.lineage
        items, losses = self._items, {role: reading.items for role, reading in readings.items()}
        doubts = {
            "trained": premises.untrained(lineage),
            "log": premises.foreign_log(lineage, audit.log, items),
            "baseline": premises.foreign_baseline(lineage, items),
            "learned": premises.nothing_learned(lineage, items, losses),
            "control": premises.idle_control(items, losses),
        }
        by_trainer = lineage.place is not None and all(mark.data for mark in lineage.marks)
        recorded = by_trainer and not (doubts["log"] or doubts["trained"] or audit.options.shuffled)
        self._readers, self._random = grounded(Readers(items, losses, audit.options.seed), recorded)
        self.metrics: dict[str, Any] = {
            "verdict": {},
            "premises": {name: premise(doubt) for name, doubt in doubts.items()},
            "recorded_step": lineage.place and lineage.place.step,
            "items": items.kind,
            "documents": audit.counts,
            "shuffled": self._random,
            **dict.fromkeys(("stages", "general", "kept", "verbatim")),
        }
        scores = pd.DataFrame({"entity": items.names, "cohort": items.cohorts})
        scores = scores.assign(
            time=items.times, tokens=losses["model"].tokens, **self._readers.values
        )
        if items.rates:
            scores["lr"] = items.rates.last
        if items.kind == DOCUMENTS:  # `entity` is just the opening, which documents may share
            scores = scores.assign(entity=list(map(alias, items.names)), text=items.names)
        self.tables = {"scores": scores}

    def _note(self, **doubts: str) -> None:
        self.metrics["premises"] |= {name: premise(doubt) for name, doubt in doubts.items()}

    def order(self) -> None:
        """Answer whether the log is the model's, and whether later items are known better."""
        readers, metrics = self._readers, self.metrics
        metrics["readers"] = correlations = readers.correlations()
        first, second = (
            correlations.get(n, {}).get("adjusted") for n in (readers.first, "same_tokens")
        )
        self._note(
            comparable=incomparable(readers),
            rates=schedule.unknown_rates(self._items),
            schedule=schedule.explanation(readers, first),
            agreement=first and disagreement(readers, first, second),
        )
        metrics |= {"log_test": follows_log(readers, self._random), "order_test": first}
        trends, rates = schedule.rate_trends(readers), self._items.rates
        themes = [] if readers.themes is None else ["the texts' main themes"]
        order = claims.order_verdict(metrics)
        self._note(sequence=only_groups(self._items, order["order"]))
        metrics["verdict"] |= {
            **claims.log_verdict(metrics),
            **order,
            "order_reader": first and readers.first,
            "order_ground": readers.ground or None,
            "adjusted_for": ", ".join([*readers.covariates(), *themes]),
            "content_differs": readers.differs,
            "rates": rates.source if rates else "unknown",
            "rate_trend": None if trends is None else trends[0],
        }
        if self._followed and not claims.CHANGES.doubts(metrics):
            followed = series.follow(self._followed, self._audit.lineage.steps, readers)
            metrics["checkpoints"], self.tables["checkpoints"] = followed

    def probe(self, draft: Path) -> None:
        """Answer whether a probe tells the cohorts apart, and save it for `recency date`."""
        panel, items, metrics = self._audit.panel, self._items, self.metrics
        if self._audit.no_probe:
            metrics["no_probe"] = self._audit.no_probe
            metrics["verdict"] |= claims.probe_verdict(metrics)
            return
        lengths = self._readings["model"].items.tokens
        if panel.prompt:  # the probe's state lies at the end of the whole prompt
            prompts = panel.prompt.sequences(panel.audited.tokenizer, items.names)
            lengths = np.array(list(map(len, prompts)))
        found = probing.fit(self._audit.prober, panel.caches["model"], items)
        measured, tables, rivals = probing.measure(
            found, panel.caches.get("baseline"), items, lengths
        )
        metrics |= measured
        metrics["verdict"] |= claims.probe_verdict(metrics)
        if metrics["readers"]:
            metrics["readers"]["activations"] = self._readers.probe(
                found.fitted.nested_scores, rivals
            )
        record = {
            **_model(self._audit),
            "prompt": panel.prompt and asdict(panel.prompt),
            "max_tokens": panel.max_tokens,
            "dtype": panel.audited.how.dtype,
            "verdict": metrics["verdict"]["label"],
            "found": metrics["verdict"]["found"],
            "order_verdict": metrics["verdict"]["order"],
        }
        metrics["calibration"] = probing.keep_probe(
            found, items, draft / "probe", record, panel.response
        )
        own = found.scores.drop(columns=["alias", "cohort"])
        self.tables |= {**tables, "scores": self.tables["scores"].join(own)}

    def _by_step(self) -> dict[int, Reading]:
        """Return the checkpoints that could be placed among the log's steps."""
        steps, end = self._audit.lineage.steps, self._items.end
        placed = {step: self._followed[label] for label, step in steps.items()}
        return {step: part for step, part in placed.items() if end is not None and step <= end}

    def stages(self) -> None:
        """Answer what each stage taught, and what later ones took of that."""
        items, by_step, lineage = self._items, self._by_step(), self._audit.lineage
        labels = keeping.first_labels(items)
        named = labels.rename(columns=lambda name: f"{name} (kept)" if name in _SCORED else name)
        self.tables["scores"] = self.tables["scores"].join(named)
        if claims.CHANGES.doubts(self.metrics):
            return
        if "baseline" in self._readings:
            by_step[int(max(items.since, 0))] = self._readings["baseline"]
        # Steps that float16 skipped have no rows, so a stage ends where the record says it did.
        starts = (
            {mark.stage: mark.step for mark in reversed(lineage.marks)} if lineage.place else {}
        )
        befores = [0, *(int(stage.last) for stage in items.stages[:-1])]
        steps = [starts.get(s.name, step) for s, step in zip(items.stages, befores, strict=True)]
        moments = {moment: by_step[step] for moment, step in enumerate(steps) if step in by_step}
        losses = StageLosses(items, {**moments, len(steps): self._readings["model"]})
        by_stage, tables = losses.measure()
        self.tables |= {**tables, "documents": losses.table()}
        self.metrics["general"] = (
            by_stage.get(BEFORE, {}).get(EVERY, {}).get(EVERY, {}).get(HELD_OUT)
        )
        self.metrics["stages"] = {
            stage.name: {
                "last_step": items.end and stage.last,
                "has_start": moment in moments,
                "trained_again": losses.trained_again(moment),
                "by": by_stage.get(stage.name, {}),
            }
            for moment, stage in enumerate(items.stages)
        }

    def kept(self) -> None:
        """Answer how much more the model knows of its documents than of never-trained ones."""
        items, seed = self._items, self._audit.options.seed
        if items.held_out is None or "baseline" not in self._readings:
            return
        pair = self._readings["baseline"], self._readings["model"]
        pools = imprints.pools(items)
        doubts = [imprints.unsound(items, *pair, pool, seed) for pool in pools]
        no_pool = "" if pools else "No document was first trained on after the baseline model."
        self._note(held_out=next(filter(None, doubts), no_pool))
        kept: dict[str, Any] = {
            "held_out": len(items.held_out.names),
            **dict.fromkeys(("imprint", "share", "half_life")),
            "imprint_reason": next(iter(claims.KEPT.doubts(self.metrics)), None),
            "by": {},
            "retention_by": {},
        }
        self.metrics["kept"] = kept
        sound = [pool for pool, doubt in zip(pools, doubts, strict=True) if not doubt]
        if not sound or claims.CHANGES.doubts(self.metrics):
            return
        measured, levels = imprints.Imprints(pair[0], [pair[1]], sound), []
        for level in keeping.levels(items):
            if controlled := keeping.is_controlled(level, items, *pair, sound, seed):
                levels.append(level)
            mean = measured.mean(level.rows) if controlled else None
            kept["by"].setdefault(level.covariate, {})[level.level] = mean
        kept["imprint"] = kept["by"].pop(EVERY)[EVERY]
        self.tables |= keeping.measure(items, measured, levels)
        scores = self.tables["scores"]
        scores["imprint"] = measured.values[:, 0]
        scores["imprint_total"] = scores["imprint"] * scores["tokens"]
        later = {step: part for step, part in self._by_step().items() if step > max(items.since, 0)}
        if later and items.end is not None and len(later := later | {int(items.end): pair[1]}) > 1:
            kept["retention_by"], tables = keeping.follow(items, pair[0], later, sound, levels)
            kept |= kept["retention_by"].pop(EVERY, {}).get(EVERY, {})
            self.tables |= tables

    def verbatim(self) -> None:
        """Answer how much of each document greedy decoding reproduces."""
        self.metrics["verbatim"], columns, self.tables["verbatim"] = recall(
            self._audit.panel, self._readings
        )
        self.tables["scores"] = self.tables["scores"].assign(**columns)


# The columns that scores.csv may have of its own, which a kept column must not replace.
_SCORED = {
    *"entity cohort time tokens lr text fold layer token score imprint imprint_total".split(),
    *("verbatim", "baseline_verbatim", *READERS),
}


def _model(audit: Prepared) -> dict[str, str]:
    target = audit.panel.audited
    return {"model": target.name, "revision": target.revision, "weights_hash": target.weights}


def _about(audit: Prepared) -> dict[str, Any]:
    """Return the metrics that say what was audited, and how."""
    items, prompt, targets = audit.panel.items, audit.panel.prompt, audit.lineage.targets
    names = {
        f"{r}_model": targets[r].name if r in targets else None for r in ("baseline", "control")
    }
    return {
        "order": " < ".join(items.order),
        "order_source": items.clock.source,
        "clock": items.clock.kind,
        "dropped_rows": dict(items.dropped),
        "left_out_checkpoints": audit.lineage.left_out,
        **_model(audit),
        "prompt": prompt.text if prompt else EACH_DOCUMENT,
        "versions": versions(),
        "settings": {
            **audit.prober.probe.model_dump(),
            "seed": audit.options.seed,
            **names,
            "dtype": audit.panel.audited.how.dtype,
        },
    }
