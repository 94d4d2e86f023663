"""Compare runs that differ in their parameters, by their means and differences over seeds."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from recency.evidence import intervals, seeds
from recency.evidence.verdicts import look_up
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.pipeline.recipe.changes import flatten
from recency.pipeline.tasks.runs import Run
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Capture, Data, Probe, Train

_ABSENT = "-"
_WIDTH = 100
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class Group:
    """The runs that share one setting of the parameters and differ only in their seed.

    Attributes:
        setting: The value of each parameter in which the compared groups differ, by dotted key.
        runs: The run of each seed.
    """

    setting: dict[str, str]
    runs: dict[int, Run]

    @property
    def label(self) -> str:
        """The group's name in tables, which lists its parameters as `key=value`."""
        return ", ".join(f"{key}={value}" for key, value in self.setting.items())

    def values(self, metric: str) -> dict[int, float]:
        """Return each seed's value of the metric with the dotted key `metric`."""
        by_seed = {seed: look_up(run.metrics, metric) for seed, run in self.runs.items()}
        if not all(isinstance(value, int | float) for value in by_seed.values()):
            raise RecencyError(f"{metric} is not a number in every run. See `dvc metrics show`.")
        return by_seed

    def estimate(self, metric: str) -> intervals.Estimate:
        """Return a metric's mean with Student's interval over seeds, cut to what is possible."""
        mean = seeds.over_seeds(list(self.values(metric).values()))
        return intervals.within(mean, 0, 1) if is_share(metric) else mean


def is_share(metric: str) -> bool:
    """Say whether a dotted key names an accuracy or an AUC, which lies from 0 to 1."""
    return bool(re.search(r"(accuracy|auc|auc\.value|token_ceiling)$", metric))


def default_metric(study: str, runs: Sequence[Run]) -> str:
    """Return the dotted key of the point value that the study's first claim is about."""
    claims = load_study(study).claims if study in study_modules() else None
    if claims is not None and not claims:
        raise RecencyError(f"The study {study} makes no claim. Choose a number with --metric.")
    path = claims[0].path if claims else "probe"
    return (
        f"{path}.{'accuracy' if 'accuracy' in (look_up(runs[0].metrics, path) or {}) else 'value'}"
    )


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group runs by their setting, and keep one run for each seed of a group.

    Two runs with the same setting and seed but different metrics are refused.
    """
    flat = [{key: str(value) for key, value in flatten(run.setting)} for run in runs]
    # A run's setting leaves out the newer keys that are at their defaults.
    sections = {"data": Data(), "train": Train(), "capture": Capture(), "probe": Probe()}
    usual = dict(flatten({name: part.model_dump() for name, part in sections.items()}))
    usual = {key: value for key, value in usual.items() if value is not None}
    absent = {key: str(usual.get(key, _ABSENT)) for row in flat for key in row}
    columns = {key: [row.get(key, default) for row in flat] for key, default in absent.items()}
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
        Group(dict(zip(keys, setting, strict=True)), by_seed)
        for setting, by_seed in sorted(groups.items())
    ]


def _follows(key: str, columns: Mapping[str, list[str]]) -> bool:
    """Return whether another parameter determines `key`, which then needs no column of its own."""
    if key.startswith("checkpoints.") and key.endswith(".epochs"):
        return columns[key] == columns["train.epochs"]
    table = "data.documents" if "data.documents" in columns else "data.source"
    leader = "model" if key.startswith("base.") else {"data.sha256": table}.get(key)
    if leader is None:
        return False
    return len(set(zip(columns[leader], columns[key], strict=True))) == len(set(columns[leader]))


def summarise(groups: Sequence[Group], metrics: Sequence[str]) -> pd.DataFrame:
    """Tabulate each group's mean of each metric, with Student's interval over its seeds."""
    rows: list[dict[str, Any]] = []
    for metric in metrics:
        named = {"metric": metric} if len(metrics) > 1 else {}
        for group in groups:
            spread = group.estimate(metric)
            mean = {"seeds": len(group.runs), "mean": spread.pop("value"), **spread}
            rows.append({**named, **group.setting, **mean})
    return pd.DataFrame(rows)


def by_seed(groups: Sequence[Group], metrics: Sequence[str]) -> pd.DataFrame:
    """Tabulate every run: its group's setting, its seed, its name and each of `metrics`."""
    return pd.DataFrame(
        {**group.setting, "seed": seed, "run": run.name}
        | {metric: group.values(metric)[seed] for metric in metrics}
        for group in groups
        for seed, run in sorted(group.runs.items())
    )


def latex(groups: Sequence[Group], metrics: Sequence[str]) -> str:
    """Write a table for the package booktabs, with each group's means and their intervals."""

    def shown(mean: intervals.Estimate) -> str:
        reach = f"~[{mean['ci_low']:.3f}, {mean['ci_high']:.3f}]" * pd.notna(mean["ci_low"])
        return f"${mean['value']:.3f}{reach}$"

    rows = [
        {key: _as_latex(value) for key, value in group.setting.items()}
        | {"seeds": len(group.runs)}
        | {metric: shown(group.estimate(metric)) for metric in metrics}
        for group in groups
    ]
    table = pd.DataFrame(rows).rename(columns=_as_latex)
    return "% Means with 95% intervals over seeds.\n" + table.to_latex(index=False)


def _as_latex(text: str) -> str:
    """Escape a user's text. The braces keep a bracket that opens a row from being an option."""
    return "".join(_LATEX.get(character, character) for character in text)


def differences(groups: Sequence[Group], metrics: Sequence[str]) -> pd.DataFrame:
    """Tabulate the difference, paired by seed, between every two groups that share seeds."""
    rows: list[dict[str, Any]] = []
    for metric in metrics:
        for first, second in combinations(groups, 2):
            count, gap = seeds.paired(first.values(metric), second.values(metric))
            if gap:
                gap = intervals.within(gap, -1, 1) if is_share(metric) else gap
                pair = {"metric": metric, "first": first.label, "second": second.label}
                rows.append({**pair, "seeds": count, "difference": gap.pop("value"), **gap})
    columns = ["metric", "first", "second", "seeds", "difference", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def describe(groups: Sequence[Group], means: pd.DataFrame, gaps: pd.DataFrame) -> str:
    """Set the tables of `summarise` and `differences` for a terminal, with the groups numbered.

    Settings that would make a row too long are listed below the tables instead.
    """
    numbers = {group.label: number for number, group in enumerate(groups, 1)}
    means = means.assign(group=[*numbers.values()] * (len(means) // len(groups)))
    means = means[["group", *means.columns[:-1]]]

    def table(frame: pd.DataFrame) -> str:
        return frame.to_string(index=False, na_rep="-", float_format="%.4f")

    legend = []
    if max(map(len, table(means).splitlines())) > _WIDTH:
        means = means.drop(columns=list(groups[0].setting))
        legend = [textwrap.fill(f"Group {n}: {label}", _WIDTH) for label, n in numbers.items()]
    parts = ["\n".join([table(means), *legend])]
    if len(gaps):
        gaps = gaps.assign(first=gaps["first"].map(numbers), second=gaps["second"].map(numbers))
        parts.append(f"The second group less the first, paired by seed\n{table(gaps)}")
    return "\n\n".join(parts)
