"""Several checkpoints of one run: how the signal rises and fades."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recency.auditing.inputs.items import Items
from recency.auditing.readers.reading import Losses
from recency.auditing.readers.target import ModelLike, Target, find_target
from recency.auditing.verdicts.ordering import read_order, reader_values
from recency.models.loading import is_adapter
from recency.plumbing.errors import RecencyError


def trainer_checkpoints(folder: object) -> list[Path]:
    """The checkpoint-N folders in a Trainer's output folder, oldest first, if it is one."""
    if not isinstance(folder, str | os.PathLike):
        return []
    found = Path(folder).expanduser().glob("checkpoint-*")
    numbered = [path for path in found if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(numbered, key=lambda path: int(path.name.partition("-")[2]))


def resolve_run(
    model: ModelLike, checkpoints: Sequence[ModelLike] | str | os.PathLike[str]
) -> tuple[ModelLike, list[ModelLike]]:
    """The model and those to follow. A Trainer's folder with no model of its own gives both."""
    given: list[ModelLike] = (
        [checkpoints] if isinstance(checkpoints, str | os.PathLike) else [*checkpoints]
    )
    if saved := trainer_checkpoints(model):
        folder = saved[0].parent
        if not (folder / "config.json").is_file() and not is_adapter(folder):
            return saved[-1], given or [*saved]
    return model, given


def find_series(given: Sequence[ModelLike], model: ModelLike, target: Target) -> dict[str, Target]:
    """By label. Each of `given` is a Trainer's folder, a model, or a revision of `model`."""
    found: dict[str, Target] = {}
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
                label = Path(one).name if isinstance(one, str | Path) else f"model {len(found) + 1}"
            label = label if label not in found else f"{label} ({len(found) + 1})"
            found[label] = find_target(source, revision, target.how, spare=target.tokenizer)
    return found


def follow(
    series: Mapping[str, Target],
    items: Items,
    baseline: Losses | None,
    read: Callable[[Target], Losses],
    seed: int,
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Each checkpoint's adjusted correlation with time, and a table with each cohort's mean too.

    A Trainer's checkpoint is tested on the log up to its own step, if the log counts its steps.
    """
    metrics, rows = {}, []
    for label, target in series.items():
        losses = {"model": read(target), **({"baseline": baseline} if baseline else {})}
        name, values = next(iter(reader_values(losses).items()))
        steps, end = target.steps, pd.Series(items.times).max()
        known = items.until(steps.taken) if steps and steps.precede(end) else items
        estimate = read_order(known, losses, seed).get(name, {}).get("adjusted")
        metrics[label] = estimate
        means = pd.Series(values).groupby(items.cohorts).mean()
        bounds = estimate or dict.fromkeys(("value", "ci_low", "ci_high", "p_value"))
        label_row = {"checkpoint": label, "step": steps and steps.taken, "reader": name, **bounds}
        rows += [{**label_row, "cohort": cohort, "mean": means[cohort]} for cohort in items.order]
    return metrics, pd.DataFrame(rows)
