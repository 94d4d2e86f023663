"""Gather experiments: a metric's mean and interval over seeds, by the parameters that differ."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recency import layout
from recency.errors import RecencyError, first_line
from recency.probes import intervals
from recency.recipe.catalogue import ingredients, is_current
from recency.recipe.schema import Recipe
from recency.report.claims import claims_of, look_up

# Keys that merely follow from another key which differs too.
_FOLLOWS = {"base.": "model", "checkpoints.": "train.epochs", "data.sha256": "data.source"}


@dataclass(frozen=True)
class Run:
    name: str
    recipe: Recipe
    metrics: dict[str, Any]


def gather(study: str, revisions: Sequence[str], every_commit: bool) -> tuple[list[Run], list[str]]:
    """The runs whose metrics carry their own recipe's stamp, and the names of the others."""
    runs, skipped = [], []
    for name, files in _sources(revisions, every_commit):
        try:
            paths = (layout.RECIPE, layout.METRICS / f"{study}.json")
            recipe, metrics = (json.loads(files.read_text(f"/{path}")) for path in paths)
            run = Run(name, Recipe.model_validate(recipe), metrics)
            current = is_current(run.metrics, run.recipe, study)
        except (FileNotFoundError, ValueError, RecencyError):
            current = False
        if current:
            runs.append(run)
        else:
            skipped.append(name)
    if not runs:
        raise RecencyError(
            f"No experiment here has run the study {study}. Run some with `dvc exp run`, name "
            "revisions, or add --all-commits."
        )
    return runs, skipped


def _sources(revisions: Sequence[str], every_commit: bool) -> Iterator[tuple[str, Any]]:
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from scmrepo.exceptions import SCMError

    try:
        if not revisions:
            with Repo() as repo:
                found = repo.experiments.ls(all_commits=every_commit).values()
            revisions = ["workspace", "HEAD", *sorted(name for some in found for name, _ in some)]
        for name in revisions:
            yield name, DVCFileSystem(rev=None if name == "workspace" else name)
    except (DvcException, SCMError) as error:
        raise RecencyError(f"Cannot read the experiments: {first_line(error)}") from None


def default_metric(study: str, runs: Sequence[Run]) -> str:
    path = claims_of(study)[0].path
    return (
        f"{path}.{'accuracy' if 'accuracy' in (look_up(runs[0].metrics, path) or {}) else 'value'}"
    )


def group_runs(study: str, runs: Sequence[Run]) -> list[tuple[dict[str, str], list[Run]]]:
    """Each setting of the parameters that differ, with one run for each of its seeds."""
    recipes = [{"model": run.recipe.base.source, **ingredients(run.recipe, study)} for run in runs]
    flat = pd.json_normalize(recipes).drop(columns="seed").map(str)
    keys = [key for key in flat if flat[key].nunique() > 1]
    for prefix, leader in _FOLLOWS.items():
        if leader in keys:
            follows = flat.groupby(leader).nunique().max() == 1
            keys = [key for key in keys if not (key.startswith(prefix) and follows[key])]
    groups: dict[tuple[str, ...], dict[int, Run]] = {}
    for run, setting in zip(runs, flat[keys or ["model"]].itertuples(index=False), strict=True):
        first = groups.setdefault(tuple(setting), {}).setdefault(run.recipe.seed, run)
        if first.metrics != run.metrics:
            raise RecencyError(
                f"{first.name} and {run.name} have one recipe and different results, so their code "
                "or hardware differs. Name the revisions to compare, leaving one of them out."
            )
    return [
        (dict(zip(keys or ["model"], setting, strict=True)), list(seeds.values()))
        for setting, seeds in sorted(groups.items())
    ]


def summarise(groups: Sequence[tuple[dict[str, str], list[Run]]], metric: str) -> pd.DataFrame:
    """Student's interval; a single seed has none."""
    rows: list[dict[str, Any]] = []
    for setting, runs in groups:
        values = [look_up(run.metrics, metric) for run in runs]
        if not all(isinstance(value, int | float) for value in values):
            raise RecencyError(f"{metric} is not a number in every run. See `dvc metrics show`.")
        spread = intervals.around(values[0], np.nan)
        if len(values) > 1:
            spread = intervals.mean(np.array(values, float))
        rows.append({**setting, "seeds": len(runs), "mean": spread.pop("value"), **spread})
    return pd.DataFrame(rows)
