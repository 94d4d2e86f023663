"""Find several checkpoints of one run, and follow how the signal of order rises and fades."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recency.auditing.readers.panel import Reading
from recency.auditing.readers.target import ModelLike, Target, find_target, trainer_checkpoints
from recency.auditing.verdicts.ordering import Readers
from recency.models.loading import is_adapter
from recency.plumbing.errors import RecencyError


def resolve_run(
    model: ModelLike, checkpoints: Sequence[ModelLike] | str | os.PathLike[str]
) -> tuple[ModelLike, list[ModelLike]]:
    """Return the model to audit and those to follow. A bare Trainer's folder gives both."""
    given: list[ModelLike] = (
        [checkpoints] if isinstance(checkpoints, str | os.PathLike) else [*checkpoints]
    )
    if saved := trainer_checkpoints(model):
        folder = saved[0].parent
        if not (folder / "config.json").is_file() and not is_adapter(folder):
            return saved[-1], given or [*saved]
    return model, given


def find_series(given: Sequence[ModelLike], model: ModelLike, target: Target) -> dict[str, Target]:
    """Return checkpoints by label, from Trainer's folders, models, and revisions of `model`."""
    series: dict[str, Target] = {}
    for part in given:
        models: list[ModelLike] = [*trainer_checkpoints(part)] or [part]
        for one in models:
            if isinstance(one, str) and not Path(one).expanduser().is_dir():
                if not target.revision:
                    raise RecencyError(
                        f"There is no folder {one}, and only a hub id has revisions. Check it."
                    )
                source, revision, label = model, one, one
            else:
                source, revision = one, None
                label = (
                    Path(one).name if isinstance(one, str | Path) else f"model {len(series) + 1}"
                )
            label = label if label not in series else f"{label} ({len(series) + 1})"
            series[label] = find_target(source, revision, target.how, spare=target.tokenizer)
    return series


def follow(
    series: Mapping[str, Target], readings: Mapping[str, Reading], readers: Readers
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Test each checkpoint for order. A Trainer's checkpoint is tested on the log up to its step.

    Args:
        series: The checkpoints, by label.
        readings: Their losses, by the same labels.
        readers: The readers of the audited model, which give the items and any baseline.

    Returns:
        Each checkpoint's adjusted correlation with time, and a table with each cohort's mean too.
    """
    metrics, rows, items = {}, [], readers.items
    baseline = {role: part for role, part in readers.losses.items() if role == "baseline"}
    for label, target in series.items():
        steps, end = target.steps, pd.Series(items.times).max()
        known = items.until(steps.taken) if steps and steps.precede(end) else items
        then = Readers(known, {"model": readings[label].items, **baseline}, readers.seed)
        testable = len(set(known.times[then.trained])) > 1
        metrics[label] = estimate = then.test([then.first], then.trained)[0] if testable else None
        means = pd.Series(then.values[then.first]).groupby(items.cohorts).mean()
        bounds = estimate or dict.fromkeys(("value", "ci_low", "ci_high", "p_value"))
        about = {"checkpoint": label, "step": steps and steps.taken, "reader": then.first, **bounds}
        rows += [{**about, "cohort": cohort, "mean": means[cohort]} for cohort in items.order]
    return metrics, pd.DataFrame(rows)
