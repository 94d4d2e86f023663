"""Do norms, angles or principal components tell the cohorts apart? (The paper's Appendix C.)"""

from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache, Cell
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import Task, make_folds
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels
from recency.probes.grid import Grid, Prober
from recency.studies.cells import CHOSEN, at_chosen_cell

_COMPONENTS = 10
_SLICES = 20


def analyse(prober: Prober, cache: Cache) -> Result:
    """Compute the paper's Tables 2 and 3 and the principal components, at its fixed layer."""
    fixed, task = cache.require_fixed_cell(), prober.task(cache, "D1", "D2")
    norms, cosines = [], []
    for token in cache.tokens:
        column = cache.column(Cell(fixed.layer, token)).astype(np.float64)
        label = {"token": token, "token_text": repr(cache.token_texts[token])}
        norms.append({**label, **compare_norms(column, task, len(cache.tokens))})
        cosines.append({**label, **mean_cosines(column[~task.late], column[task.late])})

    column = cache.column(fixed).astype(np.float64)
    shares, plane = _components(column)
    last = norms[-1]
    metrics = {
        "layer": fixed.layer,
        "norms": {
            "tokens": len(norms),
            "tokens_that_differ": sum(row["p_adjusted"] < 0.05 for row in norms),
            "last_token": {
                "percent": intervals.around(last["percent"], last["percent_half_width"]),
                "cohens_d": last["cohens_d"],
                "p_adjusted": last["p_adjusted"],
            },
        },
        "cosines": {
            **{key: cosines[-1][key] for key in ("within_d1", "within_d2", "between")},
            "excess": _excess_cosine(column, task, prober.seed),
        },
        "pca": {
            "first": shares[0],
            "second": shares[1],
            "first_ten": shares.sum(),
            "probe_on_first_two": intervals.accuracy(task, prober.cross_validate(plane, task)),
        },
        CHOSEN: _at_chosen_cells(prober, cache, prober.grid(cache, task)),
    }
    tables = {
        "norms": pd.DataFrame(norms),
        "cosines": pd.DataFrame(cosines),
        "variance": pd.DataFrame({"component": np.arange(len(shares)) + 1, "share": shares}),
        "plane": pd.DataFrame({"cohort": cache.cohorts, "x": plane[:, 0], "y": plane[:, 1]}),
    }
    return Result(metrics, tables)


def _components(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the top components' shares of variance, and the entities in the first two's plane."""
    centred = column.astype(np.float64) - column.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return variances[::-1][:_COMPONENTS] / variances.sum(), centred @ axes[:, [-1, -2]]


def _at_chosen_cells(prober: Prober, cache: Cache, grid: Grid) -> dict[str, Any]:
    """Compare the norms and the top two components, with each entity read at its fold's cell."""
    task = grid.task

    def relative_norm(cell: Cell) -> np.ndarray:
        norms = np.linalg.norm(cache.column(cell).astype(np.float64), axis=1, keepdims=True)
        return norms / norms.mean()  # cells differ in scale

    def on_plane(cell: Cell) -> np.ndarray:
        return prober.cross_validate(_components(cache.column(cell))[1], task)

    row = compare_norms(grid.where_chosen(relative_norm), task, 1)
    return {
        "probe": grid.headline(),
        "norms": {"percent": intervals.around(row["percent"], row["percent_half_width"])},
        "pca": {"probe_on_first_two": intervals.accuracy(task, grid.where_chosen(on_plane))},
    }


def compare_norms(column: np.ndarray, task: Task, tests: int) -> dict[str, Any]:
    """Compare two cohorts' activation norms by Welch's test, as a row of the paper's Table 2.

    As in that table, differences are D1 minus D2. The error allows for the task's groups.

    Args:
        column: The activations at one layer and token, (entity, hidden).
        task: The two cohorts, which between them have every entity.
        tests: The number of tokens compared, for Bonferroni's correction.
    """
    from scipy import stats

    norms = np.linalg.norm(column, axis=1)
    first, second = norms[~task.late], norms[task.late]
    welch = stats.ttest_ind(first, second, equal_var=False)
    difference = first.mean() - second.mean()
    terms = np.where(
        task.late, (second.mean() - norms) / len(second), (norms - first.mean()) / len(first)
    )
    widening = np.sqrt(intervals.design_effect(terms, task.groups))
    reach = widening * (welch.confidence_interval(1 - 0.05 / tests).high - difference)
    p_value = 2 * stats.t.sf(np.abs(welch.statistic) / widening, welch.df)
    squares = first.var() * len(first) + second.var() * len(second)
    return {
        "mean_d1": first.mean(),
        "mean_d2": second.mean(),
        "difference": difference,
        "percent": 100 * difference / second.mean(),
        "percent_half_width": 100 * reach / second.mean(),
        "p": p_value,
        "p_adjusted": np.minimum(p_value * tests, 1.0),
        "cohens_d": difference / np.sqrt(squares / (len(first) + len(second) - 2)),
    }


def mean_cosines(early: np.ndarray, late: np.ndarray) -> dict[str, float]:
    """Return the mean cosine within and between two cohorts, as a row of the paper's Table 3.

    `early` and `late` are (entity, hidden) activations. The means are over pairs of distinct
    entities, and are computed from the sums of the unit vectors, without forming any pair.
    """
    (n, u), (m, v) = (
        (len(part), (part / np.linalg.norm(part, axis=1, keepdims=True)).sum(0))
        for part in (early, late)
    )
    return {
        "within_d1": (u @ u - n) / (n * (n - 1)),
        "within_d2": (v @ v - m) / (m * (m - 1)),
        "between": u @ v / (n * m),
    }


def _excess_cosine(column: np.ndarray, task: Task, seed: int) -> intervals.Estimate:
    """Estimate by how much the mean cosine within a cohort exceeds that between the two."""
    units = task.late if task.groups is None else np.unique(task.groups)
    count = min(_SLICES, len(units) // 2)
    slices = make_folds(task.late, seed, task.groups, count)

    def excess(some: np.ndarray) -> float:
        rows = np.isin(slices, some)
        found = mean_cosines(column[rows & ~task.late], column[rows & task.late])
        return (found["within_d1"] + found["within_d2"]) / 2 - found["between"]

    return intervals.jackknife(excess, count)


def figures(result: Result) -> Figures:
    """Draw the norms and cosines by token, and the principal components at the last token."""
    norms, cosines, variance = (result.tables[k] for k in ("norms", "cosines", "variance"))
    labels = list(style.token_labels(norms))
    figure, (size, angle, scree, plane) = panels(2, 2)
    size.errorbar(labels, norms["percent"], norms["percent_half_width"], fmt="o", capsize=2)
    style.chance(size, 0)
    size.set(xlabel="token", ylabel="D1 minus D2, % of D2", title="Mean norm")
    kinds = {"within_d1": "within D1", "within_d2": "within D2", "between": "between"}
    for (key, label), marker in zip(kinds.items(), "o^x", strict=True):
        angle.plot(labels, cosines[key], marker, label=label, fillstyle="none")
    angle.set(xlabel="token", ylabel="mean cosine", title="Directions")
    angle.legend()
    for axes in (size, angle):
        style.slant(axes)
    scree.bar(variance["component"], 100 * variance["share"])
    scree.set(xlabel="principal component", ylabel="% of variance", title="Last token")
    for name, part in result.tables["plane"].groupby("cohort"):
        plane.scatter(part["x"], part["y"], 4, alpha=0.4, label=name, linewidths=0, rasterized=True)
    plane.set(xlabel="first component", ylabel="second component", title="Last token")
    plane.legend(markerscale=3)
    figure.suptitle(f"Layer {result.metrics['layer']}")
    return {"statistics": figure}


def _claims(norms: str) -> list[Claim]:
    smaller = "D1's activations have smaller norms than D2's (the difference, in percent)"
    overlap = "The top two principal components do not separate the cohorts"
    return [
        Claim(smaller, f"{norms}.percent", "below", 0, 1, paper="-4.5"),
        Claim(overlap, "pca.probe_on_first_two", "at", paper="overlap"),
    ]


STUDY = Study(
    question="Do norms, angles or principal components differ?",
    needs={"cache": "d1_d2"},
    analyse=analyse,
    claims=(
        *_claims("norms.last_token"),
        *at_chosen_cell(_claims("norms")),
        Claim(
            "Activations are about as alike between the cohorts as within one (the mean cosines "
            "differ by under 0.02)",
            "cosines.excess",
            "below",
            0.02,
            margin=0,
            paper="0.007",
        ),
    ),
    leads=("norms.last_token.percent", "cosines.excess", "pca.probe_on_first_two"),
    figures=figures,
    place=6,
    needs_direction=True,
)
