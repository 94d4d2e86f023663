"""Any row of the tree: do its cohorts lie in the order of their last exposure?"""

from itertools import pairwise

from recency.activations.cache import Cache
from recency.evidence.order import describe_order, gap_claim
from recency.figures import standard, style
from recency.figures.style import Figures, panels
from recency.measurements.arrays import Arrays
from recency.probes.grid import Prober
from recency.probes.nested import probe
from recency.recipe.declarations import Measurement, Study
from recency.recipe.results import Result
from recency.studies import explanations


def analyse(prober: Prober, trained: Cache, mixed: Cache, base: Cache, readers: Arrays) -> Result:
    """Probe the cohort seen longest ago against the last, and place the others."""
    cohorts, names = trained.cohorts, trained.data.attrs["cohort_names"]
    turns = _last_turns(trained.data.attrs["history"])
    ranked = sorted(names, key=lambda name: turns.get(name, (-1, 0)))
    seen = [name for name in ranked if name in turns]
    # Never-seen cohorts come first, and one of them stands in when just one cohort was trained.
    early, late = (seen[0] if len(seen) > 1 else ranked[0]), seen[-1]
    found = probe(trained, "cohort", early, late, prober=prober)
    scores = found.fitted.nested_scores
    expected = ranked[max(0, len(ranked) - len(seen) - 1) :]
    order = describe_order(scores, cohorts, expected, (early, late), trained.blocks)
    # Cohorts that were last trained together have no order to be right about.
    ordered = all(turns.get(a) != turns.get(b) for a, b in pairwise(expected))
    if not ordered:
        order |= {"in_order": None, "rank_correlation": None, "smallest_gap": None}
    metrics = explanations.explain(found, mixed, base, readers)
    metrics["probe"] |= {"early": early, "late": late}
    metrics |= {"last_exposure": " < ".join(expected), "has_order": ordered, **order}
    labels = style.mark_unseen(cohorts, [name for name in names if name not in turns])
    spread = standard.projections(scores, labels, probe=f"{early} vs {late}")
    oldest_first = spread.assign(turn=[ranked.index(name) for name in cohorts])
    tables = {"grid": found.grid, "projections": oldest_first}
    return Result(metrics, tables)


def _last_turns(history: list[dict]) -> dict[str, tuple[int, int]]:
    return {
        f"D{cohort}": (number, place if row["order"] == "sequential" else 0)
        for number, row in enumerate(history)
        for place, cohort in enumerate(row["cohorts"])
    }


def figures(result: Result) -> Figures:
    """The grid, each cohort's scores, and the controls."""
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
    """The study of the checkpoint `name`, whose mixed control is the checkpoint `twin`."""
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
            *explanations.claims(
                "Training order: a probe tells the earliest cohort from the latest"
            ),
            gap_claim(
                "Cohorts lie in order of last exposure",
                "smallest_gap",
                "not tested",
                controls=explanations.CONTROLS,
                applies="has_order",
            ),
        ),
        figures=figures,
        headline=explanations.sentence,
        place=1000,
    )
