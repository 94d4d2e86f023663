"""Any row of the tree: do its cohorts lie in the order of their last exposure?"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import pandas as pd

from recency.activations.cache import Cache
from recency.evidence.declarations import Measurement, Study
from recency.evidence.doses import Dose, last_turns
from recency.evidence.order import describe_order, order_claims
from recency.evidence.results import Result
from recency.evidence.verdicts import UNTESTED, show
from recency.figures import standard, style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.studies import explanations


def analyse(prober: Prober, trained: Cache, mixed: Cache, base: Cache, readers: Arrays) -> Result:
    """Probe the cohort seen longest ago against the last, and place the others."""
    cohorts, names = trained.cohorts, trained.data.attrs["cohort_names"]
    turns = last_turns(trained.data.attrs["history"])
    ranked = sorted(names, key=lambda name: turns.get(name, (-1, 0)))
    seen = [name for name in ranked if name in turns]
    # Never-seen cohorts come first, and one of them stands in when just one cohort was trained.
    early, late = (seen[0] if len(seen) > 1 else ranked[0]), seen[-1]
    probed = probe(trained, "cohort", early, late, prober=prober)
    scores = probed.fitted.nested_scores
    expected = ranked[max(0, len(ranked) - len(seen) - 1) :]
    order = describe_order(scores, cohorts, expected, (early, late), trained.blocks)
    # Cohorts that were last trained together have no order to be right about.
    ordered = all(turns.get(a) != turns.get(b) for a, b in pairwise(expected))
    if not ordered:
        order |= dict.fromkeys(order.keys() - {"order", "means"})
    metrics = explanations.explain(probed, mixed, base, readers)
    metrics["probe"] |= {"early": early, "late": late}
    together = (" = ".join(names) for _, names in groupby(expected, turns.get))
    metrics |= {"last_exposure": " < ".join(together), "has_order": ordered, **order}
    metrics["has_older"] = order["older_gap"] is not None
    doses = pd.DataFrame({key: readers[key] for key in ("exposures", "lr_sum")}).groupby(cohorts)
    metrics["doses"] = doses.mean().to_dict("index")
    confound = Dose(**metrics["doses"][early]).differs_in(Dose(**metrics["doses"][late]))
    confound = confound or ("together" if turns[early] == turns[late] else None)
    metrics["only_time_differs"] = confound is None
    if confound:
        metrics |= {"found": False, "explanation": confound}
    labels = style.mark_unseen(cohorts, [name for name in names if name not in turns])
    spread = standard.projections(scores, labels, probe=f"{early} vs {late}")
    oldest_first = spread.assign(turn=[ranked.index(name) for name in cohorts])
    tables = {**explanations.tables(probed, readers), "projections": oldest_first}
    return Result(metrics, tables)


def sentence(metrics: Mapping[str, Any]) -> str:
    """Say what the history supports, or why its probe is no probe of training order."""
    if metrics.get("only_time_differs", True):
        return explanations.sentence(metrics)
    early, late = metrics["probe"]["early"], metrics["probe"]["late"]
    first, second = (Dose(**metrics["doses"][name]) for name in (early, late))
    reason = f"their entities {first.beside(second)}, which could explain that"
    if metrics["explanation"] == "together":
        reason = "they were last trained in the same shuffled epoch"
    return (
        f"This run says nothing about training order: a probe of {early} against {late} reads "
        f"{show(metrics['probe'])}, but {reason}."
    )


def figures(result: Result) -> Figures:
    """Draw the grid, each cohort's scores, and the controls."""
    table = result.tables["projections"]
    controls, (axes,) = panels(size=(5.5, 3.6))
    standard.control_panel(axes, result.metrics, **result.metrics["readers"])
    return {
        "grid": standard.grid_figure(result.tables["grid"]),
        "projections": standard.score_figure(
            table, list(table.sort_values("turn")["cohort"].unique())
        ),
        "controls": controls,
    }


def declare(name: str, twin: str) -> Study:
    """Return the study of the checkpoint `name`, whose mixed control is the checkpoint `twin`."""
    order, *others = explanations.claims(
        "Training order: a probe tells the earliest cohort from the latest, seen equally often"
    )
    last, older = order_claims(
        "The ",
        "",
        "cohort that was seen last looks the latest",
        "older cohorts are in the order in which they were last seen too",
        UNTESTED,
        controls=explanations.CONTROLS,
        applies="has_order",
    )
    return Study(
        question=f"In which order does {name} hold its cohorts?",
        needs={
            "trained": name,
            "mixed": twin,
            "base": "base",
            "readers": Measurement("readers", name),
        },
        analyse=analyse,
        claims=(
            *explanations.only_if("only_time_differs", [order]),
            *others,
            last,
            replace(older, applies="has_older"),
        ),
        leads=("probe", "last_gap", "older_gap"),
        figures=figures,
        headline=sentence,
        place=1000,
    )
