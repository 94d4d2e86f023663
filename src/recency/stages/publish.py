"""results/<study> -> metrics/<study>.json, figures/<study>, and a summary."""

from recency.figures.style import save_figures
from recency.plumbing import layout
from recency.plumbing.files import replacing, write_json
from recency.recipe.catalogue import blamed, load_study
from recency.recipe.results import load_result
from recency.recipe.schema import load_recipe
from recency.report.summary import summarise


def run(name: str) -> None:
    """Draw the study's figures and print its verdicts."""
    result, study = load_result(layout.RESULTS / name), load_study(name, load_recipe())
    with blamed(name):
        with replacing(layout.FIGURES / name) as draft:
            save_figures(lambda: study.figures(result) if study.figures else {}, draft)
            write_json(draft / "stamp.json", result.metrics["stamp"])
        summary = summarise(name, study, result.metrics)
    write_json(layout.METRICS / f"{name}.json", result.metrics)
    print(summary)
