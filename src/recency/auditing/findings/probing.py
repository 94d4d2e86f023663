"""Probe the oldest trained cohort against the newest, beside their text and the baseline model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.auditing.findings.order import Order
from recency.auditing.inputs.items import DOCUMENTS
from recency.auditing.preparing import Prepared
from recency.auditing.running import calibrated, identity
from recency.auditing.running.panel import Reading
from recency.auditing.running.text_baseline import text_scores
from recency.evidence import intervals, verdicts
from recency.evidence.folds import Task
from recency.evidence.results import plain
from recency.probes.nested import ProbeResult, probe
from recency.probes.tabulating import PROBE, grid_tables

BASELINES = {"text": "the text alone", "model": "the baseline model"}


@dataclass(frozen=True)
class Probed:
    """What the probe found.

    Attributes:
        label: Its verdict.
        reason: The reason for that, or why no probe was fitted.
        metrics: Its accuracy, its baselines' and its calibration.
        tables: Its grid, for the files and the report.
        columns: Its columns of scores.csv.
        scores: Each item's held-out score, (item,).
        rivals: The same for each of its baselines.
    """

    label: str
    reason: str
    metrics: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    scores: np.ndarray | None = None
    rivals: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def found(self) -> bool | None:
        """Whether it tells the cohorts apart beyond its baselines; None if it was not fitted."""
        return self.label == verdicts.FOUND if self.metrics else None


def baselines(task: Task, scores: np.ndarray, rivals: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return each rival's accuracy and the probe's lead over it, from held-out (item,) scores."""
    measured: dict[str, Any] = dict.fromkeys(BASELINES)
    for name, rival in rivals.items():
        accuracy, lead = intervals.accuracy(task, rival), intervals.advantage(task, scores, rival)
        # Real cohorts differ, so a baseline may lie any distance from chance without failing.
        passed = verdicts.control(accuracy, accuracy, lead, margin=1)["passed"]
        measured[name] = {**accuracy, "advantage": lead, "passed": passed}
    return measured


def judge(accuracy: intervals.Estimate, rivals: Mapping[str, Any]) -> tuple[str, str]:
    """Return the verdict and its reason. All baselines must be beaten, so none is corrected."""
    label = verdicts.judge(accuracy)
    unbeaten = [] if label == verdicts.FOUND else ["chance"]
    unbeaten += [BASELINES[name] for name, part in rivals.items() if part and not part["passed"]]
    if not unbeaten and rivals["model"]:
        return label, "That is above chance, the text alone and the baseline model."
    reason = "Without --baseline-model, what the texts mean could explain any accuracy."
    if unbeaten:
        reason = f"That is not clearly above {' or '.join(unbeaten)}."
    return verdicts.INCONCLUSIVE if label == verdicts.FOUND else label, reason


def run(
    audit: Prepared, model: Reading, baseline: Reading | None, order: Order | None, draft: Path
) -> Probed:
    """Fit the probe as a study does, beside its baselines on the same folds, and save it."""
    panel, items, target = audit.panel, audit.panel.items, audit.panel.audited
    if model.cache is None or model.response is None:
        return Probed(verdicts.NOT_RUN, audit.no_probe)
    ends = calibrated.ends(items.order)
    found = probe(model.cache, items.cohorts, *ends, groups=items.blocks, prober=audit.prober)
    task, scores, grids = found.fitted.task, found.fitted.nested_scores, {PROBE: found.fitted}
    lengths = model.losses["tokens"][: len(items.names)].tolist()
    if panel.prompt:  # the probe's state lies at the end of the whole prompt
        lengths = list(map(len, panel.prompt.sequences(target.tokenizer, items.names)))
    rivals = {"text": text_scores(items.names, lengths, task, items.kind == DOCUMENTS)}
    if baseline and baseline.cache:
        grids["baseline"] = found.on(baseline.cache)
        rivals["model"] = grids["baseline"].nested_scores
    area = intervals.auc(task.late[task.used], scores[task.used], intervals.SCORE_INFLATION)
    about = {"auc": area and area["value"], "early": found.early, "late": found.late}
    members = {name: items.cohorts == name for name in items.order}
    metrics: dict[str, Any] = {
        "probe": {**found.estimate, **about},
        "baselines": baselines(task, scores, rivals),
        "cohorts": {
            name: {"entities": rows.sum(), "mean_score": scores[rows].mean()}
            for name, rows in members.items()
        },
    }
    label, reason = judge(found.estimate, metrics["baselines"])
    record = {
        "model": target.name,
        "revision": target.revision,
        "weights_hash": target.weights,
        "prompt": panel.prompt and asdict(panel.prompt),
        "max_tokens": panel.max_tokens,
        "dtype": target.how.dtype,
        "verdict": label,
        "found": label == verdicts.FOUND,
        "order_verdict": order and order.verdict,
    }
    (draft / "probe").mkdir()
    identity.save_response(model.response, draft / "probe")
    metrics["calibration"] = _save(found, items.order, draft / "probe", record)
    tables = {"grid": found.grid, **grid_tables(grids, found.cache, items.cohorts, *ends)}
    columns = found.scores.drop(columns=["alias", "cohort"])
    return Probed(label, reason, metrics, tables, columns, scores, rivals)


def _save(found: ProbeResult, order: list[str], folder: Path, record: Mapping[str, Any]) -> Any:
    """Fit a probe on all folds but one, save it in `folder`, and return that fold's calibration."""
    kept_out = found.fitted.task.folds == 0
    fitting, testing = (
        Cache(found.cache.data.isel(entity=np.flatnonzero(rows))) for rows in (~kept_out, kept_out)
    )
    fitted = calibrated.fit_probe(found.prober, fitting, order)
    calibration = plain(calibrated.calibration(fitted, testing))
    calibrated.save_probe(fitted, folder, {**record, "calibration": calibration})
    return calibration
