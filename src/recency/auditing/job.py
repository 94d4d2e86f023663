"""The steps of one audit: read the inputs, run each model over them, and judge the results."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.prompts import check_prompt, make_prompt
from recency.auditing.exploring import Tokens
from recency.auditing.inputs.documents import MAX_TOKENS, read_documents
from recency.auditing.inputs.entities import read_entities
from recency.auditing.inputs.items import DOCUMENTS
from recency.auditing.inputs.mentions import date_by_mentions
from recency.auditing.options import Inputs, Models, Probing
from recency.auditing.readers import calibrated
from recency.auditing.readers.panel import Panel, Reading
from recency.auditing.readers.reading import EACH_DOCUMENT, alias
from recency.auditing.readers.target import Target
from recency.auditing.verdicts import keeping, probing, series
from recency.auditing.verdicts.cautions import cautions
from recency.auditing.verdicts.matching import judge_log
from recency.auditing.verdicts.ordering import Readers, content_differs, judge_order
from recency.auditing.verdicts.schedule import with_trainer_rates
from recency.evidence.results import Result, plain
from recency.evidence.verdicts import FOUND, NOT_RUN, judge
from recency.plumbing.errors import RecencyError
from recency.plumbing.manifests import versions
from recency.probes.tabulating import PROBE, grid_tables

Readings = dict[str, Reading]


def prepare(inputs: Inputs, models: Models, settings: Probing) -> "Job":
    """Read the inputs and find the models, so that any mistake shows before a model is run."""
    text, counts, columns = check_prompt(inputs.prompt, inputs.chat), None, inputs.columns
    if inputs.held_out is not None and models.named["baseline"][0] is None:
        raise RecencyError("--held-out measures the fall in loss, so it needs --baseline-model.")
    if inputs.documents is None:
        items = read_entities(
            inputs.entities, inputs.order, columns.covariates, inputs.bins, columns.date_format
        )
    elif inputs.entities is not None:
        items, counts = date_by_mentions(inputs.entities, inputs.documents, columns, inputs.bins)
    targets, checkpoints = models.find()
    target, prompt = targets["model"], None
    if inputs.entities is None and inputs.documents is not None:
        sampling = (inputs.max_tokens, inputs.max_documents, inputs.bins, settings.seed)
        items, counts = read_documents(
            inputs.documents, columns, target.tokenizer, *sampling, target.steps, inputs.held_out
        )
    if items.kind != DOCUMENTS:
        prompt = make_prompt(target.tokenizer, text, inputs.chat, items.names)
    items = replace(
        with_trainer_rates(items, target.run_state),
        shuffled=items.shuffled or inputs.shuffled,
        held_out=items.held_out if "baseline" in targets else None,
    )
    layers = None if settings.losses_only else settings.layers or "all"
    panel = Panel(items, target, prompt, (counts or {}).get("max_tokens", MAX_TOKENS), layers)
    return Job(panel, targets, checkpoints, settings, counts)


@dataclass(frozen=True)
class Job:
    """One audit, ready to run.

    Attributes:
        panel: The items, and what runs models over them.
        targets: The model, and any baseline and control, by role.
        checkpoints: The checkpoints to follow, by label.
        settings: The probe's settings, and the seed.
        counts: What was read from a log, if there is one.
    """

    panel: Panel
    targets: dict[str, Target]
    checkpoints: dict[str, Target]
    settings: Probing
    counts: dict[str, int] | None

    def read(self, draft: Path, finished: Path) -> tuple[Readings, Readings]:
        """Run every model, which several processes can share.

        Args:
            draft: The folder for the caches.
            finished: A folder that outlives a kill, for the losses of each checkpoint.

        Returns:
            The models' losses by role, and the checkpoints' by label.
        """
        panel, series = self.panel, self.checkpoints.items()
        readings = {role: panel.read(part, role, draft) for role, part in self.targets.items()}
        return readings, {label: panel.read_checkpoint(part, finished) for label, part in series}

    def judge(self, readings: Readings, followed: Readings, draft: Path) -> Result:
        """Turn what `read` returned into metrics and tables, and save any probe in `draft`."""
        panel, items = self.panel, self.panel.items
        losses = {role: reading.items for role, reading in readings.items()}
        readers = Readers(items, losses, self.settings.seed)
        metrics, tables = self._verdicts(readers, draft)
        tables["scores"] = tables["scores"].assign(
            time=items.times, tokens=losses["model"].tokens, **readers.values
        )
        if items.rates:
            tables["scores"]["lr"] = items.rates.last
        if items.kind == DOCUMENTS:  # `entity` is just the opening, which documents may share
            tables["scores"] = tables["scores"].assign(
                entity=list(map(alias, items.names)), text=items.names
            )
        if followed:
            metrics["checkpoints"], tables["checkpoints"] = series.follow(
                self.checkpoints, followed, readers
            )
        metrics["kept"] = self._kept(readings, followed, tables) if items.held_out else None
        warnings = cautions(metrics["verdict"], readers, panel.weights, panel.audited.steps)
        return Result(plain({**metrics, "warnings": warnings, **self._about()}), tables)

    def tokens(self, readings: Readings) -> Tokens | None:
        """Give each token its fall in loss, or its loss if no baseline read the same tokens."""
        losses = {role: reading.items for role, reading in readings.items()}
        samples, nats, meaning = self.panel.samples, losses["model"].each, "Loss"
        if not samples or nats is None:
            return None
        keys = {role: [sample.key for sample in some] for role, some in samples.items()}
        if keys.get("baseline") == keys["model"]:
            nats, meaning = losses["baseline"].each - nats, "Fall in loss"
        by_document = np.split(nats, np.cumsum(losses["model"].tokens)[:-1])
        return Tokens(samples["model"], by_document, meaning, self.panel.audited.tokenizer)

    def _verdicts(
        self, readers: Readers, draft: Path
    ) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        """Give the verdicts, and unless the audit is of losses alone, fit and save the probe."""
        panel, items, prober = self.panel, self.panel.items, self.settings.prober
        lengths = readers.losses["model"].tokens
        if panel.prompt:  # the probe's state lies at the end of the whole prompt
            prompts = panel.prompt.sequences(panel.audited.tokenizer, items.names)
            lengths = np.array(list(map(len, prompts)))
        if panel.caches:
            grids = probing.fit(prober, panel.caches, items)
            grid, rivals, metrics = probing.measure(prober, panel.caches, items, lengths, grids)
            baselines = [part for part in metrics["baselines"].values() if part]
        else:
            reason = "This audit read losses alone."
            metrics = {"verdict": {"found": None, "label": NOT_RUN, "reason": reason}}
            baselines = [] if items.shuffled else [probing.text_accuracy(prober, items, lengths)]
        metrics["readers"] = correlations = readers.correlations()
        differs = content_differs(items, correlations, FOUND in map(judge, baselines))
        verdict = metrics["verdict"]
        verdict |= judge_order(readers, correlations, differs) | judge_log(readers, differs)
        if not panel.caches:
            return metrics, {
                "scores": pd.DataFrame({"entity": items.names, "cohort": items.cohorts})
            }
        if correlations:
            correlations["activations"] = readers.probe(grid.nested_scores, rivals)
        record = {
            **self._model(),
            "prompt": panel.prompt and asdict(panel.prompt),
            "max_tokens": panel.max_tokens,
            "dtype": panel.audited.how.dtype,
            "verdict": verdict["label"],
            "order_verdict": verdict["order"],
        }
        cache = panel.caches["model"]
        metrics["calibration"] = probing.keep_probe(
            prober, cache, grid, items, draft / "probe", record, panel.response
        )
        scores = grid.score_table(cache).rename(columns={"alias": "entity"})
        sources = {PROBE if role == "model" else role: part for role, part in grids.items()}
        explored = grid_tables(sources, cache, items.cohorts, *calibrated.ends(items.order))
        return metrics, {"grid": grid.table(cache), "scores": scores, **explored}

    def _kept(
        self,
        readings: Readings,
        followed: Readings,
        tables: dict[str, pd.DataFrame],
    ) -> dict[str, Any]:
        """Return the metrics of what the model kept, and add their tables to `tables`."""
        items, baseline = self.panel.items, readings["baseline"]
        imprints = keeping.Imprints(baseline, [readings["model"]])
        metrics, curves = keeping.measure(items, imprints)
        tables |= curves
        tables["scores"]["imprint"] = imprints.values[:, 0]
        tables["scores"]["imprint_total"] = imprints.values[:, 0] * tables["scores"]["tokens"]
        # A checkpoint past the log's end may have seen a document again.
        by_step = {
            steps.taken: followed[label]
            for label, part in self.checkpoints.items()
            if (steps := part.steps) and items.end and steps.taken <= items.end <= steps.planned
        }
        retention: dict[str, Any] = {}
        if len(by_step) > 1:
            retention, profiles = keeping.follow(items, baseline, by_step)
            tables |= profiles
        whole = retention.pop(keeping.EVERY, {}).get(
            keeping.EVERY, {"share": None, "half_life": None}
        )
        held_out = len(items.held_out.names) if items.held_out else 0
        return {"held_out": held_out, **metrics, **whole, "retention_by": retention}

    def _model(self) -> dict[str, str]:
        target = self.panel.audited
        return {"model": target.name, "revision": target.revision, "weights_hash": target.weights}

    def _about(self) -> dict[str, Any]:
        """Return the metrics that say what was audited, and how."""
        items, prompt, names = self.panel.items, self.panel.prompt, {}
        for role in ("baseline", "control"):
            names[f"{role}_model"] = self.targets[role].name if role in self.targets else None
        probe = self.settings.prober.probe.model_dump()
        return {
            "order": " < ".join(items.order),
            "order_source": items.source,
            "shuffled": items.shuffled,
            "items": items.kind,
            "documents": self.counts,
            "dropped_rows": dict(items.dropped),
            **self._model(),
            "prompt": prompt.text if prompt else EACH_DOCUMENT,
            "versions": versions(),
            "settings": {
                **probe,
                "seed": self.settings.seed,
                **names,
                "dtype": self.panel.audited.how.dtype,
            },
        }
