"""Turn results/<study> into the study's metrics and figures."""

from recency.evidence.results import load_result
from recency.figures.style import save_figures
from recency.pipeline import chain, layout, outputs
from recency.pipeline.graph import Graph
from recency.pipeline.recipe.catalogue import blamed, load_study
from recency.plumbing.files import replacing, write_json
from recency.report.summary import headline


def run(name: str) -> None:
    """Draw the study's figures. Its verdicts are printed when the run ends."""
    with chain.making(Graph.study, name, study=name) as job:
        result, study = load_result(layout.RESULTS / name), load_study(name, job.graph.recipe)
        with blamed(name):
            with replacing(layout.FIGURES / name) as draft:
                save_figures(lambda: study.figures(result) if study.figures else {}, draft)
                write_json(draft / "stamp.json", result.metrics["stamp"])
                outputs.list_files(draft)
            headline(study, [result.metrics])  # A mistake in it must fail this stage.
            short = study.summarised(result.metrics)
    write_json(layout.SUMMARIES / f"{name}.json", short)
    write_json(layout.METRICS / f"{name}.json", result.metrics)
