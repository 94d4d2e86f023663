"""List the stretches of its documents that a model reproduces word for word."""

from typing import Any

import pandas as pd

from recency.auditing.running.panel import Panel, Reading
from recency.recording.samples import decode

_LISTED = 10


def recall(
    panel: Panel, model: Reading, baseline: Reading | None
) -> tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]:
    """Return the metrics of verbatim recall, its columns of scores.csv, and the worst documents.

    The worst are those whose longest stretch has grown the most beyond the baseline model's.
    """
    names, losses = panel.items.names, model.losses
    columns = losses[["verbatim"]][: len(names)]
    if baseline:
        columns = columns.assign(baseline_verbatim=baseline.losses["verbatim"])
    worst = (columns["verbatim"] - columns.get("baseline_verbatim", 0)).nlargest(_LISTED).index
    stretches = [
        decode(panel.audited.tokenizer, model.samples[row].ids[stop - length : stop])
        for row, length, stop in losses.loc[worst, ["verbatim", "verbatim_end"]].itertuples()
    ]
    table = pd.DataFrame({"row": worst + 1}, worst).join(columns)
    never = losses["verbatim"][len(names) :][: len(panel.items.held_out.names)]
    metrics = {
        "worst": table.iloc[0].to_dict(),
        "mean": columns.mean().to_dict(),
        "longest": columns["verbatim"].max(),
        "longest_row": columns["verbatim"].argmax() + 1,
        "held_out_longest": never.max() if len(never) else None,
    }
    return metrics, columns, table.assign(stretch=stretches, text=[names[row] for row in worst])
