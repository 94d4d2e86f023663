"""results/<study> -> metrics/<study>.json, figures/<study>, and a summary."""

from recency import layout
from recency.files import replacing, write_json
from recency.recipe.catalogue import STUDIES
from recency.report.figures import explanations, order, use
from recency.report.figures.style import save_figures
from recency.report.summary import summarise
from recency.studies.result import load_result


def run(study: str) -> None:
    result = load_result(layout.RESULTS / study)
    name = study if study in STUDIES else "history"
    draw = next(getattr(part, name) for part in (order, explanations, use) if hasattr(part, name))
    with replacing(layout.FIGURES / study) as draft:
        save_figures(lambda: draw(result), draft)
        write_json(draft / "stamp.json", result.metrics["stamp"])
    write_json(layout.METRICS / f"{study}.json", result.metrics)
    print(summarise(study, result.metrics))
