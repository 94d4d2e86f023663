"""The report of a project: the user's own results, beside the shipped ones and the paper's."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recency.evidence.seeds import Replication
from recency.evidence.verdicts import NOT_RUN
from recency.pipeline.chain import check_results
from recency.pipeline.graph import Graph, is_current
from recency.pipeline.workspace import current_graph
from recency.plumbing import layout
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import read_json
from recency.recipe.catalogue import load_study, study_modules
from recency.recipe.declarations import Study
from recency.recipe.schema import Recipe
from recency.report.page import Section, write_page
from recency.report.reference import nearest_preset, reference_runs
from recency.report.summary import opening

Metrics = Mapping[str, Any]

_ONE_SEED = (
    "Your results here are from one seed. Brackets hold 95% intervals over entities and leave out "
    "the variance between training seeds, which is often larger: `recency seeds 5` measures it."
)
_SEEDS = (
    "Your results here are means over {count} seeds, with 95% intervals over seeds and the number "
    "of seeds that found each claim."
)
_READING = (
    "A claim is found when its interval excludes the null and its controls pass, not found when "
    "the interval rules out an effect worth the name, and otherwise inconclusive. The shipped "
    "column is not your run: it came with recency, for the preset that it names. The paper is "
    "Krasheninnikov, Turner and Krueger, 'Language models' activations linearly encode "
    "training-order recency'; its numbers are for Llama-3.2-1B."
)
_ANALOGUE = (
    "This recipe is an analogue of the paper's, not a replication. Its aliases are ordinary words "
    "and most words belong to one alias, so the signal can be the recency of single words rather "
    "than of entities. data.aliases=balanced rules that out, and the paper's own recipe is "
    "model=llama-3.2-1b."
)


def report_graph(overrides: Sequence[str] = ()) -> Graph:
    """Return the project's graph, with every study that has a file or a result."""
    results = sorted(path.stem for path in layout.METRICS.glob("*.json"))
    return current_graph(overrides, optional=[*study_modules(), *results])


def own_results(graph: Graph) -> dict[str, list[Metrics]]:
    """Return, by study, the workspace's metrics that are of the present recipe and code.

    All that is on disk behind them must be of that recipe too, or this raises a `RecencyError`.
    """
    paths = {name: layout.METRICS / f"{name}.json" for name in graph.outlines}
    stored = {name: read_json(path) for name, path in paths.items() if path.exists()}
    current = {name: [run] for name, run in stored.items() if is_current(run, graph.stamp(name))}
    for note in check_results(graph, current):
        print(note, file=sys.stderr)
    return current


def write_report(graph: Graph, results: Mapping[str, Sequence[Metrics]], path: Path) -> None:
    """Write the HTML page at `path`. `results` has each study's metrics, one for each seed."""
    recipe, preset = graph.recipe, nearest_preset(graph.recipe.preset)
    studies: dict[str, Study] = {}
    broken = []
    for name in dict.fromkeys([*study_modules(), *graph.outlines]):
        try:
            studies[name] = load_study(name, recipe)
        except RecencyError as error:
            broken.append(Section(name, "it cannot be read", [], str(error)))
    names = sorted(studies, key=lambda name: (name not in results, studies[name].place, name))
    sections = [_section(graph, n, studies[n], results.get(n, []), preset) for n in names]
    seeds = max(map(len, results.values()), default=0)
    scope = _ONE_SEED if seeds == 1 else _SEEDS.format(count=seeds)
    notes = [
        *opening({name: studies[name] for name in names if name in results}, results),
        scope if seeds else "You have no results for this recipe yet. `dvc repro` builds them.",
        _setting(recipe) + (f" Seed {recipe.seed}." if seeds == 1 else ""),
        *[_ANALOGUE] * (recipe.data.aliases == "words"),
        _READING,
    ]
    columns = ("Claim", "Paper", f"Shipped: {preset}", "Yours", "Your verdict")
    write_page(path, f"Training-order recency in {recipe.model}", notes, columns, sections + broken)


def _setting(recipe: Recipe) -> str:
    data, train = recipe.data, recipe.train
    return (
        f"{data.entities:,} entities ({data.source}), {data.aliases} aliases, {data.templates} "
        f"templates; {train.method} training for {train.epochs} epochs a cohort and "
        f"{recipe.mixed_epochs} mixed epochs (the paper: 5 and 30), {train.softmax} softmax."
    )


def _section(
    graph: Graph, name: str, study: Study, runs: Sequence[Metrics], preset: str
) -> Section:
    shipped, rows = reference_runs(preset, name), []
    for claim in study.claims:
        theirs, ours = Replication(claim, shipped), Replication(claim, runs)
        beside = f"{theirs.estimate}; {theirs.verdict}" if theirs.measured else ""
        yours = (ours.estimate, ours.verdict) if runs else ("", NOT_RUN)
        rows.append((claim.text, claim.paper, beside, *yours))
    build, path = f"`recency build {name}`", layout.METRICS / f"{name}.json"
    if not runs:
        stale = f"{path} comes from another recipe or other code. " if path.exists() else ""
        return Section(name, study.question, rows, f"{stale}Run it with {build}.")
    stamp = layout.FIGURES / name / "stamp.json"
    drawn = stamp.exists() and any(read_json(stamp) == metrics["stamp"] for metrics in runs)
    note = "" if drawn else f"Its figures are not here. Pull them, or build them with {build}."
    note = "The figures are of the workspace's seed." if drawn and len(runs) > 1 else note
    figures = sorted(stamp.parent.glob("*.png")) if drawn else []
    metrics = runs[0] if len(runs) == 1 else runs
    details = json.dumps({"metrics": metrics, "recipe": graph.ingredients(name)}, indent=2)
    return Section(name, study.question, rows, note, figures, details)
