"""Sections 2, 3.1 and 3.3: can a probe tell the first cohort from the second, and by what?"""

from typing import Any

import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence.declarations import Measurement, Study
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import standard, style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober
from recency.probes.nested import ProbeResult, probe
from recency.studies import explanations

# Each part of a document that is probed: how its tokens' labels begin in a cache, and what it is.
_PARTS = {
    "trained_text": ("[text", "the trained text"),
    "rest": ("[rest", "the rest of the document, which was never trained on"),
    "title": ("[title", "a prompt about the document's title"),
}


def analyse(
    prober: Prober, trained: Cache, mixed: Cache, base: Cache, reset: Cache, readers: Arrays
) -> Result:
    """Probe D1 against D2, and run the controls, the simpler readers and the embedding reset."""
    probed = probe(trained, "cohort", "D1", "D2", prober=prober)
    metrics = {
        **explanations.explain(probed, mixed, base, readers, reset=reset),
        "entities": len(probed.labels),
        **_parts_of_documents(probed),
    }
    tables = {**explanations.tables(probed, readers), "scores": probed.scores}
    if prober.is_linear and not probed.cache.pool:
        cells = {"direction": probed.cell, "direction_at_paper_cell": trained.fixed_cell}
        tables |= {name: _direction(probed, cell) for name, cell in cells.items() if cell}
    return Result(metrics, tables)


def _direction(probed: ProbeResult, cell: Cell) -> pd.DataFrame:
    """Tabulate the probe at one cell, to score with, and D2's mean less D1's, to steer with."""
    column, task = probed.cache.column(cell), probed.fitted.task
    fits = probed.prober.fit_linear(column, task.late, task.used[None])
    early, late = (column[task.used & side].mean(0) for side in (~task.late, task.late))
    probe = {"bias": fits.biases[0, 0], "weight": fits.weights[0, 0]}
    more = {"mean_difference": late - early, "site": probed.cache.site}
    return pd.DataFrame({**cell._asdict(), **probe, **more})


def _parts_of_documents(probed: ProbeResult) -> dict[str, Any]:
    """Probe the trained text, the untrained rest and the title apart, if these are documents."""
    if not probed.cache.of_documents:
        return {}
    labels, parts = probed.cache.token_texts, {}
    for name, (label, _) in _PARTS.items():
        cells = [cell for cell in probed.fitted.cells if labels[cell.token].startswith(label)]
        parts[name] = probed.fitted.among(cells).headline(len(_PARTS)) if cells else None
    return {"parts": parts}


def figures(result: Result) -> Figures:
    """Draw the grid, and the controls beside each entity's score."""
    metrics = result.metrics
    figure, (left, right) = panels(1, 2, (4.8, 3.6))
    reset = metrics["embeddings_reset"]
    standard.control_panel(left, metrics, embeddings_reset=reset, **metrics["readers"])
    style.densities(right, result.tables["scores"], "Each entity's score")
    return {"grid": standard.grid_figure(result.tables["grid"]), "controls": figure}


STUDY = Study(
    question="Can a probe tell early entities from late ones?",
    needs={
        "trained": "d1_d2",
        "mixed": "mixed",
        "base": "base",
        "reset": "d1_d2__embeddings_reset",
        "readers": Measurement("readers", "d1_d2"),
    },
    analyse=analyse,
    claims=(
        *explanations.claims(
            "Training order: a probe tells the early cohort, D1, from the late one, D2",
            "0.897",
            "0.5",
        ),
        Claim(
            "The probe works at the paper's layer and token",
            "fixed_cell",
            controls=explanations.CONTROLS,
            paper="about 0.9",
            if_null="the probe does not read that layer and token",
        ),
        Claim(
            "The probe still works with the input embeddings reset to before fine-tuning",
            "embeddings_reset",
            applies="embeddings_trained",
        ),
        *(
            Claim(
                f"The probe works on {text}",
                f"parts.{name}",
                controls=explanations.CONTROLS,
                optional=True,
            )
            for name, (_, text) in _PARTS.items()
        ),
    ),
    leads=("probe", "misled", "matched", "embeddings_reset", "readers.alias_loss"),
    figures=figures,
    headline=explanations.sentence,
    finding=lambda metrics: explanations.finding(metrics, "after D1 and then D2"),
    plots=("grid",),
    place=1,
    summary={
        "accuracy": "probe.accuracy",
        "accuracy_low": "probe.ci_low",
        "accuracy_high": "probe.ci_high",
        "found": "found",
        "control_mixed": "controls.mixed.accuracy",
        "control_shuffled": "controls.shuffled.accuracy",
        "control_untrained": "controls.untrained.accuracy",
        "at_paper_cell": "fixed_cell.accuracy",
        "loss_alone": "readers.alias_loss.accuracy",
        "tokens_alone": "token_ceiling",
        "tokens_misleading": "misled.accuracy",
        "embeddings_reset": "embeddings_reset.accuracy",
    },
)
