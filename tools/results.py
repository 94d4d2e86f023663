"""Rewrite each study's table in docs/results.md from metrics/reference. Run it in the checkout."""

import re
from pathlib import Path

from recency.evidence.seeds import Replication
from recency.recipe.catalogue import load_study, study_modules
from recency.report.reference import reference_runs

PAGE, PRESET = Path(__file__).parents[1] / "docs/results.md", "pythia-14m"


def table(study: str) -> str:
    runs, rows = (
        reference_runs(PRESET, study),
        ["| Claim | Paper | Here | Verdict |", "|---|---|---|---|"],
    )
    for claim in load_study(study).claims:
        found = Replication(claim, runs)
        rows.append(f"| {claim.text} | {claim.paper} | {found.estimate} | {found.verdict} |")
    return "\n".join(rows) + "\n"


def current(text: str) -> str:
    """`text` with the table under each study's heading made anew."""
    for study, module in study_modules().items():
        if module.startswith("recency."):
            before, after = text.split(f"## {study}\n\n")
            rest = re.sub(r"^(\|.*\n)*", "", after)
            text = f"{before}## {study}\n\n{table(study)}{rest}"
    return text


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text()))
