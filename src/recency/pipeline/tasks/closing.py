"""End a run with its verdicts, its answer in one sentence, and with a report that is true."""

import os
import textwrap
from collections.abc import Mapping, Sequence

from recency.pipeline import layout
from recency.pipeline.graph import Graph
from recency.pipeline.tasks.currency import Metrics, own_results, page_is_true, with_results
from recency.pipeline.workspace import stored_graph, with_studies


def close_run(studies: Sequence[str] = ()) -> None:
    """Write the report and say the answer, unless the report is true as it stands.

    A queued or temporary experiment gets no report, since its folder is about to be deleted.

    Args:
        studies: The studies whose answer to say. By default they are the listed ones.
    """
    graph = with_studies(stored_graph(), with_results())
    if page_is_true(graph):
        return
    results = own_results(graph, only_whole=True)
    said = {name: results[name] for name in studies or graph.recipe.studies if name in results}
    lines = _answer(graph, said) if said else []
    if os.path.realpath(os.environ.get("DVC_ROOT", ".")) == os.path.realpath("."):
        from recency.pipeline.recipe.catalogue import study_modules
        from recency.pipeline.tasks.overview import write_report

        write_report(with_studies(graph, study_modules()), results, layout.REPORT)
        lines.append(f"Report: {layout.REPORT}")
    print("", *lines, sep="\n", end="\n\n")


def _answer(graph: Graph, results: Mapping[str, Sequence[Metrics]]) -> list[str]:
    """Give each study's verdicts, and then what those with a finding support, in plain words."""
    from recency.pipeline.recipe.catalogue import blamed, load_study
    from recency.report.summary import answer, summarise

    lines, concluding = [], {}
    for name, (metrics,) in results.items():
        study = load_study(name, graph.recipe)
        if study.finding:
            concluding[name] = study
        with blamed(name):
            lines += [summarise(name, study, metrics, headed=not study.finding), ""]
    return lines + textwrap.wrap(answer(concluding, results), 100)
