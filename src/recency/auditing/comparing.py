"""`recency compare AUDIT AUDIT`: how did the same documents fare in two runs?"""

from pathlib import Path
from typing import Any

import pandas as pd

from recency.auditing.inputs.items import EVERY, FEWEST, GENERAL, TRAINED
from recency.auditing.verdicts.forgetting import BEFORE, groups
from recency.auditing.wording import aligned, brief
from recency.evidence import intervals
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json

_MEASURES = {"loss_now": "Loss now", "lost": "Lost since its stage", "verbatim": "Verbatim, tokens"}
ONE_RUN = (
    "The intervals cover the documents alone. One run of each leaves out the variance between "
    "seeds, so repeat both with other seeds before you trust a small difference."
)


def _documents(folder: Path) -> pd.DataFrame:
    """Return an audit's documents, each in the first stage that had it."""
    if not (path := folder / "documents.csv").is_file():
        raise RecencyError(
            f"{folder} has no documents.csv. It needs an audit of documents by this release, whose "
            "premises about the log and the baseline hold."
        )
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    again = table.duplicated(["id", "documents"], keep=False) & (table["documents"] == TRAINED)
    table = table.assign(again=again).drop_duplicates(["id", "documents"])
    numbers = {name: pd.to_numeric(table[name]) for name in ("loss_now", "loss_after", "verbatim")}
    last = list(read_json(folder / "metrics.json")["stages"])[-1]
    lost = (numbers["loss_now"] - numbers["loss_after"]).where(table["stage"] != last)
    return table.assign(**numbers, lost=lost)


def compare_audits(first: Path, second: Path) -> pd.DataFrame:
    """Tabulate the second audit's figures less the first's, paired by document.

    The stages and the sources are the first audit's. Where either run trained some of a stage's
    documents again in a later stage, those and the others also get rows of their own.
    """
    both = _documents(first).merge(
        _documents(second), on=["id", "documents"], suffixes=("", " second")
    )
    if len(both) < FEWEST:
        raise RecencyError(
            f"{first} and {second} share {len(both)} documents. Audit runs on the same documents, "
            "with the same tokenizer, --max-tokens and --seed."
        )
    own = [name for name in both if name.startswith("by ") and not name.endswith(" second")]
    labels = both[own].rename(columns=lambda name: name.removeprefix("by "))
    again = both["again"] | both["again second"]
    parted = again.groupby([both["stage"], both["documents"]]).transform("nunique") > 1
    kinds = again.map({True: "replayed", False: "not replayed"})
    labels["trained again later"] = kinds.where(parted, "")
    places, stages = pd.factorize(both["stage"])
    rows: list[dict[str, Any]] = []
    for (stage, covariate, level, kind), chosen in groups(both.assign(stage=places), labels):
        about = {"stage": stages[stage], "covariate": covariate, "level": level, "documents": kind}
        for measure in _MEASURES:
            ours, theirs = both[measure].iloc[chosen], both[f"{measure} second"].iloc[chosen]
            if (gaps := theirs - ours).notna().all():
                means = {"count": len(chosen), "first": ours.mean(), "second": theirs.mean()}
                rows.append(
                    {**about, "measure": measure, **means, **intervals.mean(gaps.to_numpy(float))}
                )
    turns = list(read_json(first / "metrics.json")["stages"])
    table = pd.DataFrame(rows)
    turn = table["stage"].map(lambda name: turns.index(name) if name in turns else -1)
    return table.iloc[turn.argsort(kind="stable")]


def describe(table: pd.DataFrame, first: str, second: str) -> str:
    """Set what `compare_audits` returned as a table, with its largest difference in words."""
    large = table[table["count"] >= FEWEST]
    # A whole stage needs no row beside a source that has all its documents.
    repeated = large.duplicated(["stage", "documents", "count", "measure"], keep="last")
    shown = large[(large["covariate"] != EVERY) | ~repeated]
    rows = [("Stage", "Source", "Documents", *_MEASURES.values())]
    keys = ["stage", "covariate", "level", "documents", "count"]
    for (stage, _, level, kind, count), part in shown.groupby(keys, sort=False):
        cells = {row["measure"]: brief(row, "+.2f") for row in part.to_dict("records")}
        rows.append(
            (stage, level, f"{count:,} {kind}", *(cells.get(name, "") for name in _MEASURES))
        )
    heading = f"{second} less {first}, document by document, with 95% intervals:"
    return "\n".join([heading, *aligned(rows), "", _largest(large, first, second), ONE_RUN])


def _largest(table: pd.DataFrame, first: str, second: str) -> str:
    """Name the largest clear difference in loss, with trained documents before all others."""
    clear = table[(table["measure"] == "loss_now") & (table["ci_low"] * table["ci_high"] > 0)]
    if clear.empty:
        return "Neither run ends with a clearly lower loss on any stage's documents."
    top = max(
        clear.to_dict("records"),
        key=lambda row: (row["documents"] == TRAINED, abs(row["value"]), row["covariate"] != EVERY),
    )
    kind = "trained" if top["documents"] == TRAINED else "held-out"
    source = "" if top["covariate"] == EVERY else f" ({top['level']})"
    where = f"the {kind} documents of stage {top['stage']}{source}"
    return (
        f"The largest clear difference is on {GENERAL if top['stage'] == BEFORE else where}, where "
        f"{second if top['value'] < 0 else first} ends with a loss that is "
        f"{abs(top['value']):.2f} nats a token lower."
    )
