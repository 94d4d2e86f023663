"""Compare runs: metrics over seeds, by the parameters that differ, and their paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from recency.evidence import seeds
from recency.evidence.verdicts import look_up
from recency.plumbing.errors import RecencyError
from recency.project.runs import Run
from recency.recipe.catalogue import load_study, study_modules
from recency.recipe.changes import flatten

_ABSENT = "-"


@dataclass(frozen=True)
class Group:
    """The runs of one setting, by seed. `setting` has just the keys in which groups differ."""

    setting: dict[str, str]
    runs: dict[int, Run]

    @property
    def label(self) -> str:
        """The setting as text."""
        return ", ".join(f"{key}={value}" for key, value in self.setting.items())

    def values(self, metric: str) -> dict[int, float]:
        """The number at the dotted key `metric`, by seed."""
        found = {seed: look_up(run.metrics, metric) for seed, run in self.runs.items()}
        if not all(isinstance(value, int | float) for value in found.values()):
            raise RecencyError(f"{metric} is not a number in every run. See `dvc metrics show`.")
        return found


def default_metric(study: str, runs: Sequence[Run]) -> str:
    """The point value of the study's first claim."""
    claims = load_study(study).claims if study in study_modules() else None
    if claims is not None and not claims:
        raise RecencyError(f"The study {study} makes no claim. Choose a number with --metric.")
    path = claims[0].path if claims else "probe"
    return (
        f"{path}.{'accuracy' if 'accuracy' in (look_up(runs[0].metrics, path) or {}) else 'value'}"
    )


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """One group for each setting, with one run for each of its seeds."""
    flat = [{key: str(value) for key, value in flatten(run.setting)} for run in runs]
    columns = {key: [own.get(key, _ABSENT) for own in flat] for row in flat for key in row}
    keys = [key for key, values in columns.items() if len(set(values)) > 1]
    keys = [key for key in keys if not _follows(key, columns)] or ["model"]
    groups: dict[tuple[str, ...], dict[int, Run]] = {}
    for at, run in enumerate(runs):
        seeds_so_far = groups.setdefault(tuple(columns[key][at] for key in keys), {})
        first = seeds_so_far.setdefault(run.seed, run)
        if {**first.metrics, "stamp": None} != {**run.metrics, "stamp": None}:
            raise RecencyError(
                f"{first.name} and {run.name} have one recipe and different results, so their "
                "hardware or libraries differ. Name the revisions to compare, without one of them."
            )
    return [
        Group(dict(zip(keys, own, strict=True)), found) for own, found in sorted(groups.items())
    ]


def _follows(key: str, columns: Mapping[str, list[str]]) -> bool:
    """Whether `key` says nothing that another key does not."""
    if key.startswith("checkpoints.") and key.endswith(".epochs"):
        return columns[key] == columns["train.epochs"]
    leader = "model" if key.startswith("base.") else {"data.sha256": "data.source"}.get(key)
    if leader is None:
        return False
    return len(set(zip(columns[leader], columns[key], strict=True))) == len(set(columns[leader]))


def summarise(groups: Sequence[Group], metrics: Sequence[str]) -> pd.DataFrame:
    """Each group's mean with Student's interval; a single seed has none."""
    rows: list[dict[str, Any]] = []
    for metric in metrics:
        named = {"metric": metric} if len(metrics) > 1 else {}
        for group in groups:
            spread = seeds.over_seeds(list(group.values(metric).values()))
            mean = {"seeds": len(group.runs), "mean": spread.pop("value"), **spread}
            rows.append({**named, **group.setting, **mean})
    return pd.DataFrame(rows)


def differences(groups: Sequence[Group], metrics: Sequence[str]) -> pd.DataFrame:
    """For each two groups that share seeds, the second less the first, paired by seed."""
    rows: list[dict[str, Any]] = []
    for metric in metrics:
        for first, second in combinations(groups, 2):
            count, gap = seeds.paired(first.values(metric), second.values(metric))
            if gap:
                pair = {"metric": metric, "first": first.label, "second": second.label}
                rows.append({**pair, "seeds": count, "difference": gap.pop("value"), **gap})
    columns = ["metric", "first", "second", "seeds", "difference", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)
