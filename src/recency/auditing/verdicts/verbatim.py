"""List the stretches of its documents that a model reproduces word for word."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recency.auditing.running.panel import Panel, Reading
from recency.recording.samples import decode

_LISTED = 10


def recall(
    panel: Panel, readings: Mapping[str, Reading]
) -> tuple[dict[str, Any], dict[str, np.ndarray], pd.DataFrame]:
    """Return the metrics of verbatim recall, its columns of scores.csv, and the worst documents.

    The worst are those whose longest stretch has grown the most beyond the baseline model's.
    """
    model = readings["model"].items
    assert model.verbatim is not None and model.verbatim_end is not None
    columns = {"verbatim": model.verbatim}
    if "baseline" in readings and (before := readings["baseline"].items.verbatim) is not None:
        columns["baseline_verbatim"] = before
    growth = model.verbatim - columns.get("baseline_verbatim", 0)
    worst = np.argsort(-growth, kind="stable")[:_LISTED]
    stretches = [
        decode(panel.audited.tokenizer, panel.samples["model"][row].ids[stop - length : stop])
        for row, length, stop in zip(
            worst, model.verbatim[worst], model.verbatim_end[worst], strict=True
        )
    ]
    table = pd.DataFrame(
        {"row": worst + 1, **{name: part[worst] for name, part in columns.items()}}
    )
    never = readings["model"].held_out
    metrics = {
        "worst": table.iloc[0].to_dict(),
        "mean": {name: part.mean() for name, part in columns.items()},
        "held_out_longest": never.verbatim.max() if never and never.verbatim is not None else None,
    }
    texts = [panel.items.names[row] for row in worst]
    return metrics, columns, table.assign(stretch=stretches, text=texts)
