"""Write tables that spreadsheets show as text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd


def write_csv(frame: pd.DataFrame, target: Path | TextIO, exact: Sequence[str] = ()) -> None:
    """Write a table, with a leading apostrophe on text that a spreadsheet would run as a formula.

    Floats are rounded to six digits, except in the columns `exact`, which hold steps or dates.
    """

    def as_text(value: object) -> object:
        formula = isinstance(value, str) and re.match(r"(?!-\d+(\.\d+)?$)[=+\-@\t\r]", value)
        return f"'{value}" if formula else value

    safe = frame.rename(columns=as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(as_text)
    for name in safe.select_dtypes("float").columns.intersection(list(exact)):
        safe[name] = safe[name].map("{:.15g}".format, na_action="ignore")
    safe.to_csv(target, index=False, float_format="%.6g", lineterminator="\n")
