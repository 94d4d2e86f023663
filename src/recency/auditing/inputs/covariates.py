"""Read the further columns of a table as numbers or as categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recency.plumbing.errors import RecencyError
from recency.plumbing.paths import short_labels
from recency.tables.cells import is_missing

SOURCE = "source"  # the column that an audit reports by without being told to
_FEW_LEVELS, _MOST_LEVELS = 12, 200


def as_categories(texts: Sequence[str] | pd.Series) -> np.ndarray:
    """Give all the spellings of a label that differ only in letter case one of those spellings.

    A label that is a path is cut to its shortest distinct ending, since reports are sent on.
    """
    column = pd.Series(short_labels(texts), dtype=object)
    return column.groupby(column.str.casefold()).transform("max").to_numpy()


def is_grouping(labels: pd.Series) -> bool:
    """Say whether a column sorts documents into a few groups, like a source and unlike an id."""
    share = 1 if labels.name == SOURCE else 0.25
    return labels.nunique() <= min(_MOST_LEVELS, share * len(labels))


def as_covariates(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    """Read each column of `rows` as (item,) numbers if all its values are, or as categories."""
    covariates = {}
    for at, name in enumerate(names):
        texts = pd.Series([row[at] for row in rows], dtype=object).str.casefold()
        given = texts[~(texts.map(is_missing) | (texts == "na"))]
        numbers = pd.to_numeric(_without_commas(given, name), errors="coerce").astype(float)
        others = given[~np.isfinite(numbers)]
        grouped = given.str.fullmatch(r"-?\d{1,3}([., '\u2019]\d{3})+([.,]\d+)?").astype(bool)
        numeric = given[np.isfinite(numbers) | grouped]
        if len(given) and not len(others):
            covariates[name] = numbers.reindex(texts.index).to_numpy()
        elif numeric.nunique() > _FEW_LEVELS and len(numeric) > len(given) / 2:
            raise RecencyError(
                f"The covariate {name} has numbers, and also {others.iloc[0]!r:.60}. Write that as "
                "a plain number such as 1234.5, or leave the cell empty."
            )
        elif (levels := texts.nunique()) > _MOST_LEVELS:
            raise RecencyError(
                f"The covariate {name} has {levels:,} different texts. Group them into at most "
                f"{_MOST_LEVELS}, or give numbers."
            )
        else:
            covariates[name] = as_categories([row[at] for row in rows])
    return covariates


def _without_commas(texts: pd.Series, name: str) -> pd.Series:
    """Read a column's commas as separators of thousands or as decimal points, or refuse."""
    commas = texts[texts.str.contains(",")]
    if not len(commas) or not commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?").all():
        return texts.str.replace(",", ".")
    # If all have a comma, the two readings differ only in scale.
    if len(commas) < len(texts) and not (
        commas.str.count(",").gt(1).any() or texts.str.contains(".", regex=False).any()
    ):
        raise RecencyError(
            f"In the covariate {name}, the comma of {commas.iloc[0]} may mark thousands or "
            "decimals. Write numbers with a decimal point and no separator of thousands."
        )
    return texts.str.replace(",", "")
