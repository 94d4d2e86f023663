"""End a run with its answer in one sentence, and with its report."""

import os
import textwrap

from recency.pipeline import layout
from recency.pipeline.graph import is_current
from recency.pipeline.workspace import stored_graph
from recency.plumbing.files import read_json


def close_run() -> None:
    """Write the report and say the answer, once every listed study has its result.

    A queued or temporary experiment gets no report, since its folder is about to be deleted.
    """
    graph = stored_graph()
    paths = {name: layout.METRICS / f"{name}.json" for name in graph.recipe.studies}
    stored = {name: read_json(path) for name, path in paths.items() if path.exists()}
    if not all(name in stored and is_current(stored[name], graph.stamp(name)) for name in paths):
        return
    newest = max(path.stat().st_mtime for path in (layout.RECIPE, *paths.values()))
    if layout.REPORT.exists() and layout.REPORT.stat().st_mtime > newest:
        return  # Another study's last stage has just done this.
    from recency.pipeline.recipe.catalogue import load_study
    from recency.report.summary import answer

    studies = {name: load_study(name, graph.recipe) for name in paths}
    lines = ["", *textwrap.wrap(answer(studies, {n: [run] for n, run in stored.items()}), 100)]
    for name, study in studies.items():
        if study.claims:
            claim, metrics = study.claims[0], stored[name]
            lines.append(f"  {name}: {claim.shown(metrics)}, {claim.verdict(metrics)}")
    if os.path.realpath(os.environ.get("DVC_ROOT", ".")) == os.path.realpath("."):
        from recency.pipeline.tasks.overview import own_results, report_graph, write_report

        whole = report_graph()
        write_report(whole, own_results(whole, only_whole=True), layout.REPORT)
        lines.append(f"Report: {layout.REPORT}")
    print("\n".join(lines), end="\n\n")
