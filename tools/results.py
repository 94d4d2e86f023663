"""Rewrite the docs' tables of results from metrics/reference. Run it in the checkout.

Each table is the first one under its heading.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from recency import layout
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import Claim
from recency.recipe.catalogue import load_study, study_modules
from recency.report.reference import reference_runs

ROOT, DEFAULT, ENTITIES = Path(__file__).parents[1], "pythia-14m", "entities-cpu"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def claims(folder: str, study: str) -> str:
    """Each claim, over all the shipped seeds."""
    runs = reference_runs(folder, study)
    found = (Replication(claim, runs) for claim in load_study(study).claims)
    rows = ((f.claim.text, f.claim.paper, f.estimate, f.verdict) for f in found)
    return markdown(("Claim", "Paper", "Here", "Verdict"), rows)


def seeds(folder: str) -> str:
    """The core study's claims, with a column for each seed."""
    runs = reference_runs(folder, "core")
    rows = (
        (claim.text, *map(claim.shown, runs), Replication(claim, runs).verdict)
        for claim in load_study("core").claims
    )
    paths = sorted((layout.REFERENCE / folder).glob("seed*/core.json"))
    names = (path.parent.name.replace("seed", "Seed ") for path in paths)
    return markdown(("Claim", *names, "Verdict"), rows)


def headline() -> str:
    """The README's figures: the paper's, and each preset's over its seeds."""
    runs = {preset: reference_runs(preset, "core") for preset in (DEFAULT, ENTITIES)}

    def mean(path: str) -> list[str]:
        return [Replication(Claim("", path), own).estimate for own in runs.values()]

    ceilings = (f"{fmean(m['token_ceiling'] for m in own):.3f}" for own in runs.values())
    passed = (
        f"{sum(c['passed'] for m in own for c in m['controls'].values())} of {3 * len(own)} passed"
        for own in runs.values()
    )
    rows = [
        ("Held-out probe accuracy", "0.897", *mean("probe")),
        ("Controls: mixed, shuffled, untrained", "0.5", *passed),
        ("What memory of single tokens could score", "0.66, by our count", *ceilings),
        ("With the input embeddings reset", "not tested", *mean("embeddings_reset")),
        (
            "The loss on the alias's tokens, with no probe",
            "not tested",
            *mean("readers.alias_loss"),
        ),
    ]
    columns = (f"`{preset}`, {len(own)} seeds" for preset, own in runs.items())
    return markdown(("Early or late entity?", "Paper: Llama-3.2-1B", *columns), rows)


def tables() -> dict[str, dict[str, str]]:
    """By page and heading."""
    studies = [name for name, module in study_modules().items() if module.startswith("recency.")]
    return {
        "README.md": {"The result": headline()},
        "docs/results.md": {
            **{study: claims(DEFAULT, study) for study in studies},
            "Lion": claims(f"{DEFAULT}/lion", "core"),
        },
        "docs/entities.md": {
            "Three seeds": seeds(ENTITIES),
            "Six cohorts": claims(ENTITIES, "six_cohorts"),
        },
    }


def current(text: str, by_heading: Mapping[str, str]) -> str:
    """`text` with those tables made anew."""
    for heading, table in by_heading.items():
        before, after = text.split(f"## {heading}\n")
        start, end = re.search(r"(^\|.*\n)+", after, re.M).span()
        text = f"{before}## {heading}\n{after[:start]}{table}{after[end:]}"
    return text


if __name__ == "__main__":
    for page, by_heading in tables().items():
        (ROOT / page).write_text(current((ROOT / page).read_text(), by_heading))
