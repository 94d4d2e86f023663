"""Rewrite the docs' results from metrics/reference: tables and a figure. Run it in the checkout.

Each table is the first one under its heading.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import pandas as pd
from matplotlib.figure import Figure

from recency.evidence.seeds import Replication
from recency.evidence.verdicts import NOT_RUN, UNTESTED, Claim, look_up
from recency.figures.style import chance, panels, styled, with_intervals
from recency.pipeline import layout
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.pipeline.tasks.reference import reference_runs

ROOT, DEFAULT, ENTITIES = Path(__file__).parents[1], "pythia-14m", "entities-cpu"
# The folders of the entities-cpu recipe's results, by model.
SIZES = {
    "pythia-14m": f"{ENTITIES}/pythia-14m",
    "pythia-70m": f"{ENTITIES}/pythia-70m",
    "SmolLM2-135M": ENTITIES,
}
DOCUMENTS = {"Pretrained": f"{DEFAULT}/foldoc", "From scratch": f"{DEFAULT}/foldoc-random"}
READERS = {
    "Probe": "probe",
    "Loss on the alias": "readers.alias_loss",
    "Entropy of the answer": "readers.answer_entropy",
    "Both": "readers.both",
}


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def claims(folder: str, study: str) -> str:
    """Tabulate each claim that the shipped seeds measured, over all of them."""
    runs = reference_runs(folder, study)
    replications = (Replication(claim, runs) for claim in load_study(study).claims)
    rows = (
        (r.claim.text, r.claim.paper, r.estimate, r.verdict) for r in replications if r.measured
    )
    return markdown(("Claim", "Paper", "Here", "Verdict"), rows)


def paper(studies: Iterable[str]) -> str:
    """Tabulate each claim of the paper, with its verdict on single words and on entities."""
    rows = (
        (f"[{name}](#{name})", claim.text, claim.paper)
        + tuple(Replication(claim, reference_runs(p, name)).verdict for p in (DEFAULT, ENTITIES))
        for name in sorted(studies, key=lambda name: (load_study(name).place, name))
        for claim in load_study(name).claims
        if claim.paper != UNTESTED and name != "vision"  # It has no language model.
    )
    return markdown(("Study", "Claim", "Paper", "Single words", "Entities"), rows)


def seeds(folder: str, study: str) -> str:
    """Tabulate a study's claims, with a column for each seed."""
    runs = reference_runs(folder, study)
    rows = (
        (claim.text, *map(claim.shown, runs), Replication(claim, runs).verdict)
        for claim in load_study(study).claims
        if Replication(claim, runs).measured
    )
    paths = sorted((layout.REFERENCE / folder).glob(f"seed*/{study}.json"))
    names = (path.parent.name.replace("seed", "Seed ") for path in paths)
    return markdown(("Claim", *names, "Verdict"), rows)


def headline() -> str:
    """Tabulate the README's figures: the paper's, and each preset's over its seeds."""
    runs = {preset: reference_runs(preset, "core") for preset in ("paper-cpu", DEFAULT, ENTITIES)}

    def mean(path: str) -> list[str]:
        return [Replication(Claim("", path), own).estimate or NOT_RUN for own in runs.values()]

    ceilings = (f"{fmean(m['token_ceiling'] for m in seeded):.3f}" for seeded in runs.values())
    controls = (
        [control["passed"] for m in seeded for control in m["controls"].values()]
        for seeded in runs.values()
    )
    passed = (f"{sum(outcomes)} of {len(outcomes)} passed" for outcomes in controls)
    again = (
        Replication(load_study("reexposure").claims[0], reference_runs(preset, "reexposure"))
        for preset in runs
    )
    rows = [
        ("A linear probe on the activations, which is the main result", "0.897", *mean("probe")),
        (
            "Three controls, which must be at chance: both cohorts trained together, shuffled "
            "labels, and the model before fine-tuning",
            "0.5",
            *passed,
        ),
        (
            "The most that knowing each single token's cohort could score",
            "0.66, by our count",
            *ceilings,
        ),
        (
            "The probe on the people whose tokens point to the wrong cohort",
            UNTESTED,
            *mean("misled"),
        ),
        (
            "The probe after the input embeddings are put back as they were, which removes what "
            "was stored in single words",
            UNTESTED,
            *mean("embeddings_reset"),
        ),
        (
            "No probe, only how well the model predicts the alias's tokens",
            UNTESTED,
            *mean("readers.alias_loss"),
        ),
        (
            "Re-exposure: after D1, D2, D3 and D2 again, how far D2's scores lie past the others', "
            "in standard deviations",
            "D2 comes last",
            *(
                f"{r.estimate}, {r.verdict}{' on one seed' if len(r.runs) == 1 else ''}"
                if r.runs
                else NOT_RUN
                for r in again
            ),
        ),
    ]
    columns = (
        f"`{preset}`, {len(seeded)} seed{'s' * (len(seeded) > 1)}"
        for preset, seeded in runs.items()
    )
    return markdown(("What tells early from late", "Paper: Llama-3.2-1B", *columns), rows)


def sizes() -> str:
    """Tabulate the probe and the simpler readers on each model."""
    runs = {model: reference_runs(folder, "core") for model, folder in SIZES.items()}
    rows = (
        (
            model,
            len(seeded),
            *(Replication(Claim("", p), seeded).estimate for p in READERS.values()),
        )
        for model, seeded in runs.items()
    )
    return markdown(("Model", "Seeds", *READERS), rows)


def sizes_figure() -> Figure:
    """Draw the probe and the simpler readers on each model, with a point for each seed."""
    runs = [reference_runs(folder, "core") for folder in SIZES.values()]
    figure, [axes] = panels(size=(6.4, 3.2))
    for column, (name, path) in enumerate(READERS.items()):
        points = pd.DataFrame(
            {
                **look_up(run, path),
                "x": size + 0.16 * (column - 1.5) + 0.04 * (n - len(seeded) // 2),
            }
            for size, seeded in enumerate(runs)
            for n, run in enumerate(seeded)
        )
        with_intervals(axes, points["x"], points, label=name)
    chance(axes)
    axes.set_xticks(range(len(SIZES)), list(SIZES))
    axes.set(ylabel="held-out accuracy (dotted: token ceiling)")
    figure.legend(loc="outside upper center", ncols=len(READERS))
    return figure


def tables() -> dict[str, dict[str, str]]:
    """Return every table, by page and then by heading."""
    studies = [name for name, module in study_modules().items() if module.startswith("recency.")]
    return {
        "README.md": {"The result": headline()},
        "docs/results.md": {
            "The paper's claims": paper(studies),
            **{study: claims(DEFAULT, study) for study in studies},
            "Lion": claims(f"{DEFAULT}/lion", "core"),
        },
        "docs/entities.md": {
            "Three seeds": seeds(ENTITIES, "core"),
            "Washout": seeds(ENTITIES, "washout"),
            "Dose": seeds(ENTITIES, "dose"),
            "Model size": sizes(),
            "Letter aliases": claims(f"{ENTITIES}/letters", "core"),
            "Six cohorts": claims(ENTITIES, "six_cohorts"),
            "Three cohorts": seeds(ENTITIES, "three_cohorts"),
            "Seeing a cohort again": seeds(ENTITIES, "reexposure"),
            "Activation statistics": claims(ENTITIES, "statistics"),
            "Balancing": claims(ENTITIES, "balancing"),
            "Exact samples": claims(ENTITIES, "datapoints"),
            "Self-report": claims(ENTITIES, "self_report"),
        },
        "docs/documents.md": {title: seeds(folder, "core") for title, folder in DOCUMENTS.items()},
    }


def current(text: str, by_heading: Mapping[str, str]) -> str:
    """Return `text` with the first table under each heading replaced."""
    for heading, table in by_heading.items():
        before, after = text.split(f"## {heading}\n")
        start, end = re.search(r"(^\|.*\n)+", after, re.M).span()
        text = f"{before}## {heading}\n{after[:start]}{table}{after[end:]}"
    return text


if __name__ == "__main__":
    for page, by_heading in tables().items():
        (ROOT / page).write_text(current((ROOT / page).read_text(), by_heading))
    with styled():
        sizes_figure().savefig(ROOT / "docs/figures/sizes.png", dpi=150)
