"""`recency compare AUDIT AUDIT`: how did the same documents fare in two runs?"""

from pathlib import Path

import pandas as pd

from recency.auditing.findings.losses import BEFORE, REPLAYED, estimate, groups, kinds, sign
from recency.auditing.inputs.items import EVERY, GENERAL, TRAINED
from recency.auditing.wording import ADJECTIVES, aligned, brief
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
        raise RecencyError(f"{folder} has no documents.csv. Name an audit of documents.")
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table = table.assign(kind=kinds(table, "id")).drop_duplicates(["id", "documents"])
    numbers = {name: pd.to_numeric(table[name]) for name in ("loss_now", "loss_after", "verbatim")}
    last = list(read_json(folder / "metrics.json")["stages"])[-1]
    lost = (numbers["loss_now"] - numbers["loss_after"]).where(table["stage"] != last)
    return table.assign(**numbers, lost=lost)


def compare_audits(first: Path, second: Path) -> pd.DataFrame:
    """Tabulate the second audit's figures less the first's, paired by document.

    The stages and the sources are the first audit's. A document counts as replayed if either run
    trained on it again in a later stage.
    """
    both = _documents(first).merge(
        _documents(second), on=["id", "documents"], suffixes=("", " second")
    )
    if both.empty:
        raise RecencyError(
            f"{first} and {second} share no documents. Audit runs on the same documents, with the "
            "same tokenizer, --max-tokens and --seed."
        )
    own = [name for name in both if name.startswith("by ") and not name.endswith(" second")]
    labels = both[own].rename(columns=lambda name: name.removeprefix("by "))
    both["documents"] = both["kind"].mask(both["kind second"] == REPLAYED, REPLAYED)
    rows = []
    for group, chosen in groups(both, labels):
        for measure in _MEASURES:
            ours, theirs = both[measure].iloc[chosen], both[f"{measure} second"].iloc[chosen]
            if (gaps := theirs - ours).notna().all():
                means = {"measure": measure, "first": ours.mean(), "second": theirs.mean()}
                rows.append({**group._asdict(), **means, **(estimate(gaps.to_numpy(float)) or {})})
    return pd.DataFrame(rows, dtype=object)


def describe(table: pd.DataFrame, first: str, second: str) -> str:
    """Set what `compare_audits` returned as a table, with its largest difference in words."""
    # A whole stage needs no row beside a source that has all its documents.
    repeated = table.duplicated(["stage", "documents", "count", "measure"], keep="last")
    shown = table[(table["covariate"] != EVERY) | ~repeated]
    rows = [("Stage", "Source", "Documents", *_MEASURES.values())]
    keys = ["stage", "covariate", "level", "documents", "count"]
    for (stage, _, level, kind, count), part in shown.groupby(keys, sort=False):
        cells = {row["measure"]: brief(row, "+.2f") for row in part.to_dict("records")}
        rows.append(
            (stage, level, f"{count:,} {kind}", *(cells.get(name, "") for name in _MEASURES))
        )
    heading = f"{second} less {first}, document by document, with 95% intervals:"
    return "\n".join([heading, *aligned(rows), "", _largest(shown, first, second), ONE_RUN])


def _largest(table: pd.DataFrame, first: str, second: str) -> str:
    """Name the largest clear difference in loss, with trained documents before all others."""
    clear = [row for row in table.to_dict("records") if row["measure"] == "loss_now" and sign(row)]
    if not clear:
        return "Neither run ends with a clearly lower loss on any stage's documents."
    top = max(clear, key=lambda row: (row["documents"] == TRAINED, abs(row["value"])))
    source = "" if top["level"] in (EVERY, top["stage"]) else f" ({top['level']})"
    where = f"the {ADJECTIVES[top['documents']]} documents of stage {top['stage']}{source}"
    return (
        f"The largest clear difference is on {GENERAL if top['stage'] == BEFORE else where}, where "
        f"{second if top['value'] < 0 else first} ends with a loss that is "
        f"{abs(top['value']):.2f} nats a token lower."
    )
