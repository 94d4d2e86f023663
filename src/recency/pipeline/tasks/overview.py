"""The report of a project: the user's own results, beside the shipped ones and the paper's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recency.evidence.declarations import Study
from recency.evidence.results import load_result
from recency.evidence.seeds import Replication
from recency.evidence.verdicts import Claim
from recency.pipeline import layout
from recency.pipeline.graph import Graph, is_current
from recency.pipeline.recipe.catalogue import load_study, study_modules
from recency.pipeline.tasks.currency import Metrics, page_state, with_results
from recency.pipeline.tasks.differences import AUTHORS, SINGLE_WORDS, differences, is_papers_model
from recency.pipeline.tasks.reference import (
    describe_shipped,
    nearest_shipped,
    reference_figures,
    reference_runs,
    strongest_shipped,
)
from recency.pipeline.workspace import current_graph
from recency.plumbing.errors import RecencyError
from recency.plumbing.files import hide_from_git, read_json
from recency.plumbing.paths import short_settings
from recency.report.page import TEXT_FILE, Opening, Section, write_page
from recency.report.summary import answer, controls, key_to_terms, opening
from recency.report.views import Picture, estimates_view, views_of, without_text
from recency.settings.schema import RESNET, Recipe

_SHIPPED = (
    "Shipped results came with recency, and are not from your run. Each is named by its preset."
)
_ONE_SEED = (
    "Your results here are from one seed. Brackets hold 95% intervals over entities and leave out "
    "the variance between training seeds, which is often larger: `recency seeds 5` measures it."
)
_DESIGN = (
    "The model was fine-tuned on facts about entities {named}: first on one group of entities, the "
    "cohort D1, and then on another, D2. A linear probe then tries to tell from the model's "
    "activations which cohort an entity was in, for entities that the probe has not seen. An "
    "accuracy of 0.5 is chance."
)
_CONTROLS = "A control's interval is wider, as in 98.3% for each of three controls."
_NOTHING = (
    "You have no results for this recipe yet. `dvc repro` builds them. The shipped ones follow."
)
_OF_DOCUMENTS = (
    "The documents were dealt at random into cohorts, and the model was trained on the start of "
    "each: first on one group, the cohort D1, and then on another, D2. A linear probe then tries "
    "to tell from the model's activations which cohort a document was in, for documents that the "
    "probe has not seen. An accuracy of 0.5 is chance."
)


def report_graph(overrides: Sequence[str] = ()) -> Graph:
    """Return the project's graph, with every study that has a file or a result."""
    return current_graph(overrides, optional=[*study_modules(), *with_results()])


def write_report(graph: Graph, results: Mapping[str, Sequence[Metrics]], path: Path) -> None:
    """Write the HTML page at `path`. `results` has each study's metrics, one for each seed."""
    recipe, preset = graph.recipe, nearest_shipped(graph.recipe)
    studies: dict[str, Study] = {}
    broken = []
    for name in dict.fromkeys([*study_modules(), *graph.outlines]):
        try:
            studies[name] = load_study(name, recipe)
        except RecencyError as error:
            broken.append(Section(name, "it cannot be read", [], str(error)))
    names = sorted(studies, key=lambda name: (studies[name].place, name))
    ran = {name: studies[name] for name in names if name in results}
    paper = "Paper" if is_papers_model(recipe) else "Paper, on Llama-3.2-1B"
    columns = ("Claim", paper, f"Shipped: {preset}", "Yours", "Your verdict")
    sections = [_section(graph, name, study, results[name], preset) for name, study in ran.items()]
    of_images = ("Claim", "Paper, on ResNet-26", "Shipped: ResNet-26", *columns[3:])
    sections = [replace(s, columns=of_images) if _is_resnets(ran[s.name]) else s for s in sections]
    texts: dict[str, Any] = {}
    if recipe.data.sha256:  # The entities or documents are from a file of the user's own.
        sections = [_set_apart(section, texts) for section in sections]
    pictured = next((at for at, section in enumerate(sections) if section.views), None)
    picture = None
    if pictured is not None:
        picture, *rest = (section := sections[pictured]).views
        picture = replace(picture, title=f"{picture.title} ({section.name})")
        sections[pictured] = replace(section, views=rest)
    waiting = [name for name in names if name not in ran]
    able = [name for name in waiting if name in graph.outlines]
    advice = (
        f" `recency build` runs those that can run, and `recency build {able[0]}` one."
        if able
        else ""
    )
    seeds = max(map(len, results.values()), default=0)
    scorecard = _scorecard(sections)
    if scorecard and len(sections) == 1:  # The scorecard has its leading claims and their note.
        sections = [replace(sections[0], rows=[], note="")]
    beside = dict.fromkeys([preset, *(_shipped_for(recipe, name) for name in waiting)])
    shipped = [_SHIPPED, *(f"`{name}` is {describe_shipped(name)}." for name in beside)]
    first_screen = Opening(
        answer(ran, results) if ran else _NOTHING,
        picture,
        scorecard,
        {**_asides(graph, list(ran), opening(ran, results), seeds), "The shipped results": shipped},
        f"Not run: {', '.join(waiting)}.{advice} Their shipped results are here.",
        [_not_run(graph, name, studies[name], seeds, columns[:2]) for name in waiting],
    )
    notes = key_to_terms([run for runs in results.values() for run in runs])
    if seeds == 1:
        own = f"Your numbers are from one seed, with 95% intervals over entities. {_CONTROLS}"
        notes.append(own)
    elif seeds > 1:
        notes.append(f"Your numbers are means over {seeds} seeds, with 95% intervals over seeds.")
    model = "ResNet-26" if ran and all(map(_is_resnets, ran.values())) else recipe.model
    title = f"Does {short_settings(model)} know when it learned something?"
    private = {"views": texts} if texts else None
    sections += broken
    if private and path.parent.resolve() != Path.cwd():  # a project's own .gitignore names it
        hide_from_git(path.parent, TEXT_FILE)
    write_page(path, title, notes, columns, sections, first_screen, private, page_state(graph))


def _is_resnets(study: Study) -> bool:
    return set(study.needs.values()) == {RESNET}


def _shipped_for(recipe: Recipe, study: str) -> str:
    """Name the shipped results that stand in for a study that the user has not run."""
    return nearest_shipped(recipe) if recipe.data.documents else strongest_shipped(study)


def _set_apart(section: Section, texts: dict[str, Any]) -> Section:
    """Move the training text of a section's entities into `texts`, under the section's name."""
    views = list(section.views)
    for place, view in enumerate(views):
        if view.kind == "items":
            views[place], texts[section.name] = without_text(view, section.name)
    return replace(section, views=views)


def _asides(
    graph: Graph, studies: Sequence[str], grounds: Sequence[str], seeds: int
) -> dict[str, Sequence[str]]:
    recipe, data, train = graph.recipe, graph.recipe.data, graph.recipe.train
    source = short_settings(data.documents or data.source)
    subjects = f"entities ({source}), {data.aliases} aliases and {data.templates} templates"
    if data.aliases == "none":
        subjects = f"entities ({source}) under their real names"
    if data.documents:
        subjects = f"documents ({source}), with {data.document_tokens} tokens of each trained"
    setting = (
        f"This recipe has {data.entities:,} {subjects}. It uses {train.method} training from "
        f"{train.init} weights, with the {train.softmax} softmax."
    )
    if seeds == 1:
        setting += f" The seed is {recipe.seed}."
    named = (
        "under their real names"
        if data.aliases == "none"
        else "that have made-up names, called aliases"
    )
    done = [
        _OF_DOCUMENTS if data.documents else _DESIGN.format(named=named),
        setting,
    ]
    if rows := dict.fromkeys(
        row for name in studies for row in graph.outlines[name].trains(recipe)
    ):
        epochs = ", ".join(f"{row} {recipe.checkpoints[row].epochs}" for row in rows)
        done.append(f"The epochs of each checkpoint: {epochs}.")
    asides: dict[str, Sequence[str]] = {
        "The grounds for this answer": grounds,
        "What was done": done,
    }
    if seeds == 1:
        asides["What the intervals leave out"] = [_ONE_SEED]
    if changed := differences(recipe):
        caveats = [SINGLE_WORDS] if data.aliases == "words" else []
        asides["This is not the paper's recipe"] = [
            f"Here {'; '.join(changed)}.",
            *caveats,
            AUTHORS,
        ]
    else:
        asides["How this differs from the authors' runs"] = [AUTHORS]
    return {title: paragraphs for title, paragraphs in asides.items() if paragraphs}


def _scorecard(sections: Sequence[Section]) -> Section | None:
    """Gather the leading claims of the only study, or the first one of each of several."""
    if len(sections) == 1:
        rows, note = sections[0].rows, sections[0].note
    else:
        rows = [(f"{s.name}: {text}", *rest) for s in sections for text, *rest in s.rows[:1]]
        note = ""
    kinds = {section.columns for section in sections}  # The ResNet's are not a language model's.
    columns = (
        kinds.pop() if len(kinds) == 1 else ("Claim", "Paper", "Shipped", "Yours", "Your verdict")
    )
    return Section("scorecard", "The main claims", rows, note, columns=columns) if rows else None


def _claims(name: str, study: Study, runs: Sequence[Metrics], preset: str) -> Section:
    """Tabulate a study's claims in the shipped runs of `preset`, and in the user's if any."""
    shipped = reference_runs(preset, name)

    def row(claim: Claim) -> tuple[str, ...]:
        theirs, ours = Replication(claim, shipped), Replication(claim, runs)
        if not runs:
            verdict = theirs.verdict if theirs.measured else ""
            return claim.text, claim.paper, theirs.estimate, verdict
        beside = f"{theirs.estimate}; {theirs.verdict}" if theirs.measured else ""
        return claim.text, claim.paper, beside, ours.estimate, ours.verdict

    leading = study.leading(runs or shipped)
    others = [claim for claim in study.claims if claim not in leading]
    rows, further = (
        [row(claim) for claim in some if claim.concerns(runs or shipped)]
        for some in (leading, others)
    )
    return Section(name, study.question, rows, "".join(controls(study, runs)), further=further)


def _not_run(graph: Graph, name: str, study: Study, seeds: int, columns: Sequence[str]) -> Section:
    preset = _shipped_for(graph.recipe, name)
    path = layout.METRICS / f"{name}.json"
    stale = f"{path} comes from another recipe or other code. " if path.exists() else ""
    listed = ",".join([*graph.recipe.studies, name])
    note = f"{stale}Run it with `recency build {name}`."
    if (
        seeds > 1
        and name in graph.outlines
        and stale
        and is_current(read_json(path), graph.stamp(name))
    ):
        note = (
            f"It has a result for one seed, which `recency report` shows. To run it on each, give "
            f"`recency seeds` the option `-S 'studies=[{listed}]'`."
        )
    if name in graph.refusals:
        note = f"It cannot run with this recipe. {graph.refusals[name]}"
    run, about = preset, f"`{preset}`, which is {describe_shipped(preset)}"
    if _is_resnets(study):
        run, about, columns = "ResNet-26", "ResNet-26 on glyphs", ("Claim", "Paper, on ResNet-26")
    return replace(
        _claims(name, study, [], preset),
        note=note,
        figures=reference_figures(preset, name),
        whose=f"Shipped, and not yours: {about}.",
        columns=(*columns, f"Shipped: {run}", "Its verdict"),
    )


def _section(
    graph: Graph, name: str, study: Study, runs: Sequence[Metrics], preset: str
) -> Section:
    stamps = [metrics["stamp"] for metrics in runs]
    stamp = layout.FIGURES / name / "stamp.json"
    drawn = stamp.exists() and read_json(stamp) in stamps
    views = _explored(name, stamps)
    note = ""
    if not drawn:
        note = (
            f"Its figures are not here. Run `dvc pull {layout.RESULTS / name} {stamp.parent}`, or "
            f"build them with `recency build {name}`."
        )
    elif not (layout.RESULTS / name).exists():
        note = f"To explore its pictures, run `dvc pull {layout.RESULTS / name}`."
    elif len(runs) > 1:
        note = "The pictures that show a single run are of the one in the workspace."
    replaced = {view.kind for view in views}
    figures = [png for png in sorted(stamp.parent.glob("*.png")) if png.stem not in replaced]
    if len(runs) > 1 or not (views or drawn):
        views = [*estimates_view(study.claims, runs), *views]
    record = {"metrics": runs[0] if len(runs) == 1 else runs, "recipe": graph.ingredients(name)}
    details = json.dumps(short_settings(record), indent=2, ensure_ascii=False)
    section = _claims(name, study, runs, preset)
    note, figures = f"{section.note} {note}".strip(), figures if drawn else []
    views = [
        replace(view, title=f"Yours: {view.title[0].lower()}{view.title[1:]}") for view in views
    ]
    whose = f"Yours: {name} on {short_settings(stamps[0]['model'])}."
    return replace(section, note=note, figures=figures, details=details, views=views, whose=whose)


def _explored(name: str, stamps: Sequence[Metrics]) -> list[Picture]:
    """Return the views of a study's tables, if those on disk are of one of the reported runs."""
    folder = layout.RESULTS / name
    if not (folder / "metrics.json").exists():
        return []
    result = load_result(folder)
    stamp = result.metrics.get("stamp", {})
    return views_of(result.tables, stamp.get("subjects", "aliases")) if stamp in stamps else []
