"""The report of a project: every study beside the paper."""

import json
from pathlib import Path

from recency import layout
from recency.files import read_json
from recency.recipe.catalogue import STUDIES, find_study, ingredients, is_current
from recency.recipe.schema import Recipe
from recency.report.claims import claim_rows
from recency.report.page import Section, write_page

_READING = (
    "Brackets hold 95% intervals over entities; they leave out the variance between training "
    "seeds. A claim is found when its interval excludes the null and its controls pass, not found "
    "when the interval rules out an effect worth the name, and otherwise inconclusive. The paper "
    "is Krasheninnikov, Turner and Krueger, 'Language models' activations linearly encode "
    "training-order recency'; its numbers are for Llama-3.2-1B."
)
_ANALOGUE = (
    "This recipe is an analogue of the paper's, not a replication. Its aliases are ordinary words "
    "and most words belong to one alias, so the signal can be the recency of single words rather "
    "than of entities: see the embedding reset under core. The real test is the paper's recipe, "
    "model=llama-3.2-1b."
)


def write_report(recipe: Recipe, path: Path) -> int:
    """Returns how many studies have results for this recipe."""
    own = [name for name in recipe.checkpoints if (layout.METRICS / f"{name}.json").exists()]
    sections = [_section(recipe, name) for name in (*STUDIES, *own)]
    data, train = recipe.data, recipe.train
    setting = (
        f"{data.entities:,} entities ({data.source}), {data.aliases} aliases, {data.templates} "
        f"templates; {train.method} training for {train.epochs} epochs a cohort and "
        f"{recipe.mixed_epochs} mixed epochs (the paper: 5 and 30), {train.softmax} softmax; "
        f"seed {recipe.seed}."
    )
    notes = [setting, *[_ANALOGUE] * (data.aliases == "words"), _READING]
    title = f"Training-order recency in {recipe.model}"
    write_page(path, title, notes, ("Claim", "Paper", "Here", "Verdict"), sections)
    return sum(bool(section.details) for section in sections)


def _section(recipe: Recipe, name: str) -> Section:
    path, question = layout.METRICS / f"{name}.json", find_study(recipe, name).question
    build = f"`recency build {name}`"
    metrics = read_json(path) if path.exists() else None
    if metrics is None or not is_current(metrics, recipe, name):
        stale = f"{path} comes from another recipe. " if metrics else ""
        return Section(name, question, claim_rows(name, None), f"{stale}Run it with {build}.")
    folder = layout.FIGURES / name
    drawn = (folder / "stamp.json").exists() and read_json(folder / "stamp.json") == metrics[
        "stamp"
    ]
    figures = sorted(folder.glob("*.png")) if drawn else []
    note = "" if figures else f"Its figures are not here. Pull them, or build them with {build}."
    details = json.dumps({"metrics": metrics, "recipe": ingredients(recipe, name)}, indent=2)
    return Section(name, question, claim_rows(name, metrics), note, figures, details)
