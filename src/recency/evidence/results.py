"""Define what a study returns, and save it in the study's folder under results/."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recency.plumbing.files import read_json, replacing, write_json
from recency.tables.writing import write_csv


@dataclass(frozen=True)
class Result:
    """What a study's analysis returns.

    Attributes:
        metrics: Nested dicts of numbers, flags and text, with no lists. They are rounded to four
            digits and become metrics/<study>.json.
        tables: All that the figures need. Each becomes results/<study>/<name>.csv.
    """

    metrics: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def plain(value: Any, key: str = "") -> Any:
    """Convert nested metrics to JSON scalars that `dvc metrics diff` can compare.

    Floats are rounded to four significant digits. DVC always shows NaN as changed, so a float that
    is not finite becomes None. DVC drops lists, so a list raises a TypeError, whose message names
    the dotted `key` at which it stands.
    """
    if isinstance(value, Mapping):
        return {str(name): plain(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return float(f"{value:.4g}") + 0.0 if math.isfinite(value) else None
    if not isinstance(value, str | int | None):
        raise TypeError(
            f"the metric {key[1:]} is a {type(value).__name__}. Return numbers, flags and text in "
            "nested dicts, and put the rest in a table"
        )
    return value


def save_result(result: Result, folder: Path) -> None:
    """Write metrics.json and one CSV for each table, whole or not at all."""
    with replacing(folder) as draft:
        write_json(draft / "metrics.json", plain(result.metrics))
        for name, table in result.tables.items():
            write_csv(table, draft / f"{name}.csv")


def load_result(folder: Path) -> Result:
    """Read the metrics and the tables that `save_result` wrote into `folder`."""
    metrics = read_json(folder / "metrics.json")
    tables = {
        path.stem: pd.read_csv(path, keep_default_na=False, na_values=[""])
        for path in sorted(folder.glob("*.csv"))
    }
    return Result(metrics, tables)
