"""`recency audit`: do a model's activations date the cohorts of a table?"""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from recency.activations.cache import Cache
from recency.activations.prompts import Prompt, check_prompt, make_prompt
from recency.auditing import calibrated, outputs
from recency.auditing.entities import Entities, read_entities
from recency.auditing.report import write_audit_report
from recency.auditing.target import Target, find_target
from recency.auditing.text_baseline import text_scores
from recency.auditing.verdict import judge
from recency.errors import RecencyError
from recency.evidence import intervals
from recency.files import versions, write_json
from recency.probes.grid import Grid, Prober
from recency.recipe.schema import Probe
from recency.results import Result, plain
from recency.tables import write_csv

PathLike = str | os.PathLike[str]


def audit(
    model: PathLike,
    entities: PathLike,
    out: PathLike,
    *,
    revision: str | None = None,
    baseline_model: PathLike | None = None,
    baseline_revision: str | None = None,
    order: Sequence[str] | None = None,
    prompt: str | None = None,
    chat: bool = False,
    layers: Sequence[int] | None = None,
    C: float = 0.1,
    features: str = "standardised",
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Probe `model` for the cohorts in the table `entities`, write `out`, return the metrics."""
    folder = Path(out)
    outputs.check_folder(folder)
    try:
        prober = Prober(Probe.model_validate({"C": C, "features": features}), seed, device)
    except ValidationError:
        raise RecencyError("C should be positive, and features raw or standardised.") from None
    table, text = read_entities(Path(entities), order), check_prompt(prompt, chat)
    targets = {"activations": find_target(model, revision, device)}
    if baseline_model is not None:
        targets["baseline"] = find_target(baseline_model, baseline_revision, device)
    target = targets["activations"]
    asked = make_prompt(target.tokenizer, text, chat, table.names)
    prompts = {"activations": asked}
    if "baseline" in targets:
        prompts["baseline"] = _same_words(asked, targets["baseline"], table)

    with outputs.drafting(folder) as draft:
        labels = table.cohorts.tolist()
        caches = {
            key: part.cache(
                draft / f"{key}.zarr", prompts[key], table.names, labels, layers or "all", device
            )
            for key, part in targets.items()
        }
        lengths = [len(tokens) for tokens in asked.sequences(target.tokenizer, table.names)]
        grid, metrics = _measure(prober, caches, table, lengths)
        about = {"model": target.name, "revision": target.revision, "weights_hash": target.weights}
        record = {**about, "prompt": asdict(asked), "verdict": metrics["verdict"]["label"]}
        metrics["calibration"] = _keep_probe(
            prober, caches["activations"], grid, table, draft, record
        )
        about |= {"prompt": asked.text, "versions": versions()}
        baseline = targets["baseline"].name if "baseline" in targets else None
        settings = {**prober.probe.model_dump(), "seed": seed, "baseline_model": baseline}
        scores = grid.score_table(caches["activations"]).rename(columns={"alias": "entity"})
        tables = {"grid": grid.table(caches["activations"]), "scores": scores}
        result = Result(plain({**metrics, **about, "settings": settings}), tables)
        _publish(result, draft)
    return result.metrics


def _same_words(asked: Prompt, baseline: Target, table: Entities) -> Prompt:
    """The baseline reads the same text, even if its own tokenizer has no chat template."""
    return make_prompt(baseline.tokenizer, asked.text, False, table.names, asked.bos)


def _measure(
    prober: Prober, caches: dict[str, Cache], table: Entities, lengths: list[int]
) -> tuple[Grid, dict[str, Any]]:
    early, late = calibrated.ends(table.order)
    task = prober.task(table.cohorts, early, late)
    grid = prober.grid(caches["activations"], task)
    scores = grid.nested_scores
    rivals = {"text": text_scores(table.names, lengths, task)}
    if "baseline" in caches:
        rivals["model"] = prober.grid(caches["baseline"], task).nested_scores
    area = intervals.auc(task.late[task.used], scores[task.used], intervals.SCORE_INFLATION)
    members = {name: table.cohorts == name for name in table.order}
    return grid, {
        "probe": {**grid.headline(), "auc": area and area["value"], "early": early, "late": late},
        **judge(task, scores, rivals),
        "order": " < ".join(table.order),
        "cohorts": {
            k: {"entities": v.sum(), "mean_score": scores[v].mean()} for k, v in members.items()
        },
        "dropped_rows": dict(table.dropped),
    }


def _keep_probe(
    prober: Prober, cache: Cache, grid: Grid, table: Entities, draft: Path, record: dict[str, Any]
) -> dict[str, Any]:
    """The saved probe leaves out one fold, so the calibration reported is its very own."""
    kept_out = grid.task.folds == 0
    fitting, testing = (
        Cache(cache.data.isel(entity=np.flatnonzero(r))) for r in (~kept_out, kept_out)
    )
    fitted = calibrated.fit_probe(prober, fitting, table.order)
    calibration = plain(calibrated.calibration(fitted, testing))
    calibrated.save_probe(fitted, draft / "probe", {**record, "calibration": calibration})
    return calibration


def _publish(result: Result, draft: Path) -> None:
    for name, table in result.tables.items():
        write_csv(table, draft / f"{name}.csv")
    write_audit_report(result, draft)
    write_json(draft / "metrics.json", result.metrics)
