"""Does one direction put six cohorts in training order? (The paper's Section 3.1.)"""

import math
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import FOLDS
from recency.evidence.order import describe_order, gap_claim, order_claims, unseen_order
from recency.evidence.results import Result
from recency.evidence.verdicts import UNTESTED, Claim
from recency.figures import standard, style
from recency.figures.standard import projections
from recency.figures.style import Figures, panels, words
from recency.probes.grid import KINDS, Grid, Prober
from recency.probes.nested import ProbeResult
from recency.probes.transfer import across_prompts, at_last_token, with_main
from recency.studies import paths
from recency.studies.cells import CHOSEN, at_chosen_cell

NAMES = [f"D{number}" for number in range(1, 7)]
_ENDS = (NAMES[0], NAMES[-1])
_NEAR = ("D3", "D4")
_TURNS = {name: turn for turn, name in enumerate(NAMES)}


def analyse(prober: Prober, cache: Cache, stand_for: Cache, name: Cache, who: Cache) -> Result:
    """Probe each pair of cohorts, place all six on the D1-D6 probe, and change the prompt.

    `cache` holds the activations after D6 under the recipe's prompt. The other caches are of the
    same checkpoint, under the prompts that they are named after.
    """
    cohorts, cell = cache.cohorts, cache.require_fixed_cell()
    column, task = cache.column(cell), prober.task(cache, *_ENDS)
    near = prober.task(cache, *_NEAR)
    pairwise, directions = _pairs(prober, column, cache)
    cosines = pd.DataFrame(
        [(a, b, u[FOLDS] @ v[FOLDS]) for a, u in directions.items() for b, v in directions.items()],
        columns=["probe", "other", "cosine"],
    )
    scores = {kind: prober.changed(kind=kind).cross_validate(column, task) for kind in KINDS}
    grid = prober.grid(cache, task)
    prompts = with_main(cache, {"stand_for": stand_for, "name": name, "who": who})
    transfer, weakest = across_prompts(prober, prompts, [cell.layer] * FOLDS, task)
    centroids, explained = standard.centroid_planes(column, cohorts, NAMES)
    similarity = cosines[cosines["probe"] != cosines["other"]].groupby("probe")["cosine"].mean()
    metrics = {
        "probe": grid.headline(),
        "fixed_cell": {**intervals.accuracy(task, scores[prober.probe.kind]), **cell._asdict()},
        **{kind: _order(scores[kind], cache) for kind in KINDS},
        CHOSEN: _at_chosen_cells(prober, cache, grid, prompts),
        "pairwise": {f"{r.early}_{r.late}": r.accuracy for r in pairwise.itertuples()},
        "distance_effect": _distance_effect(
            *(intervals.accuracy(t, prober.cross_validate(column, t)) for t in (task, near))
        ),
        "weakest_transfer": weakest,
        "most_typical_probe": similarity.idxmax(),
        "cosine_with_disjoint_probes": _disjoint_cosine(directions),
        "centroid_variance": explained,
        "straightness": paths.straightness(paths.path(column, cache, prober.seed, _TURNS)),
    }
    spread = pd.concat(projections(scores[kind], cohorts, probe=kind) for kind in KINDS)
    tables = {"pairwise": pairwise, "cosines": cosines, "transfer": transfer}
    tables |= ProbeResult(*_ENDS, cohorts, cache, prober, grid).tables()
    tables["layer_centroids"] = standard.layer_centroids(cache, cell.token, NAMES)
    return Result(metrics, {**tables, "projections": spread, "centroids": centroids})


def _at_chosen_cells(
    prober: Prober, cache: Cache, grid: Grid, prompts: dict[str, Cache]
) -> dict[str, Any]:
    """Answer each question at the cells that `grid`, the probe of D1 against D6, chose.

    The other prompts keep only their last token, so for transfer it chooses just the layer.
    """
    task = grid.task

    def scores(kind: str) -> np.ndarray:
        fitter = prober.changed(kind=kind)
        return grid.where_chosen(lambda cell: fitter.cross_validate(cache.column(cell), task))

    layers = [cell.layer for cell in at_last_token(prober, prompts, task).fold_cells]
    near = prober.grid(cache, prober.task(cache, *_NEAR))
    return {
        **_order(grid.nested_scores, cache),
        "difference_of_means": _order(scores("difference_of_means"), cache),
        "distance_effect": _distance_effect(grid.headline(), near.headline()),
        "weakest_transfer": across_prompts(prober, prompts, layers, task)[1],
    }


def _order(scores: np.ndarray, cache: Cache) -> dict[str, Any]:
    middle = unseen_order(scores, cache.cohorts, NAMES[1:-1], cache.blocks)
    whole = describe_order(scores, cache.cohorts, NAMES, _ENDS, cache.blocks)
    return {**whole, "middle_rank_correlation": middle}


def _pairs(
    prober: Prober, column: np.ndarray, cache: Cache
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Tabulate the accuracy of each pair's probe, and return that with the probes' directions.

    A pair's unit directions are (fit, hidden): one without each fold, and last one on all rows.
    """
    rows, directions = [], {}
    for early, late in combinations(NAMES, 2):
        task = prober.task(cache, early, late)
        fits = prober.fit_linear(column, task.late, np.vstack([task.masks(), task.used]))
        estimate = intervals.accuracy(task, task.held_out(fits.scores(column[None])[0]))
        rows.append({"early": early, "late": late, **estimate})
        lengths = np.linalg.norm(fits.weights[0], axis=1, keepdims=True)
        directions[f"{early}-{late}"] = fits.weights[0] / lengths.clip(1e-12)
    return pd.DataFrame(rows), directions


def _disjoint_cosine(directions: dict[str, np.ndarray]) -> intervals.Estimate:
    """Estimate the mean cosine of the probe of D1 and D6 with those that share no cohort with it.

    Two probes that share a cohort share its noise. That alone makes the probe of D1 and D6 the most
    like all the others, as it is in the paper's Figure 14, so those pairs are left out.
    """
    others = np.mean([directions["-".join(pair)] for pair in combinations(NAMES[1:-1], 2)], axis=0)
    cosines = (directions["-".join(_ENDS)] * others).sum(1)

    def cosine(folds: np.ndarray) -> float:
        return float(cosines[min(set(range(FOLDS + 1)) - set(folds))])

    return intervals.within(intervals.jackknife(cosine, FOLDS), -1, 1)


def _distance_effect(far: intervals.Estimate, near: intervals.Estimate) -> intervals.Estimate:
    """Estimate how much easier it is to tell D1 from D6 than D3 from D4.

    The two tasks share no entity, so their errors are independent.
    """
    half = math.hypot(*((part["ci_high"] - part["ci_low"]) / 2 for part in (far, near)))
    return intervals.around(far["accuracy"] - near["accuracy"], half)


def figures(result: Result) -> Figures:
    """Draw the cohorts' scores and centroids, and the probes' accuracies, cosines and transfer."""
    tables = result.tables
    pairs, (left, right) = panels(1, 2)
    standard.pairwise_panel(left, tables["pairwise"], "Each pair's probe")
    transfer = tables["transfer"].pivot(index="trained_on", columns="tested_on", values="accuracy")
    style.heat_map(
        right, transfer.rename(words).rename(columns=words), "D1 vs D6", vmin=0.5, vmax=1
    )
    right.set(xlabel="prompt tested on", ylabel="prompt trained on", title="Transfer")
    cosines, (axes,) = panels(size=(7.5, 6))
    table = tables["cosines"].pivot(index="probe", columns="other", values="cosine")
    style.heat_map(axes, table, "cosine", cmap="RdBu", vmin=-1, vmax=1)
    style.slant(axes)
    axes.set(xlabel="probe", ylabel="probe", title="Cosines between the 15 probes")
    return {
        "projections": standard.score_figure(tables["projections"]),
        "pairwise": pairs,
        "centroids": standard.centroid_figure(tables["centroids"], NAMES),
        "cosines": cosines,
    }


def _follows(text: str, path: str) -> Claim:
    text = f"{text} (rank correlation with time)"
    path = f"{path}.middle_rank_correlation".lstrip(".")
    return Claim(text, path, null=0, margin=0.5, paper="1.0")


def _claims(path: str) -> list[Claim]:
    """Return the claims about one cell, whose logistic probe's order is under `path`."""
    return [
        _follows("A probe that is fitted on D1 and D6 puts D2 to D5 in order", path),
        gap_claim(
            "Each of the six cohorts looks later than the one before (smallest step in score)",
            f"{path}.smallest_gap".lstrip("."),
        ),
        *order_claims(
            "Of the six, ", path, "D6 looks the latest", "D1 to D5 are in order", UNTESTED
        ),
        _follows(
            "The difference of D6's and D1's means puts D2 to D5 in order too",
            "difference_of_means",
        ),
        Claim(
            "Distant cohorts are easier to tell apart (accuracy on D1 and D6, less on D3 and D4)",
            "distance_effect",
            null=0,
            paper="yes",
        ),
        Claim(
            "A probe that is fitted on one prompt works on another (the worst pair)",
            "weakest_transfer",
        ),
    ]


STUDY = Study(
    question="Does one direction order six cohorts?",
    needs={
        "cache": "six_d6",
        "stand_for": "six_d6__stand_for",
        "name": "six_d6__name",
        "who": "six_d6__who",
    },
    analyse=analyse,
    claims=(
        Claim("A probe tells D1 from D6", "probe", paper="about 0.85 with LoRA on 8B"),
        *_claims("logistic"),
        *at_chosen_cell(_claims("")),
        Claim(
            "The centroids lie mostly along one line (its share of their variance is above 0.5)",
            "straightness",
            margin=0,
            paper="0.72",
            if_null=paths.NO_AXIS,
        ),
        Claim(
            "The probe of D1 and D6 points the same way as probes among D2 to D5 (mean cosine)",
            "cosine_with_disjoint_probes",
            null=0,
            paper="it is the most like the others",
        ),
    ),
    leads=("logistic.middle_rank_correlation", "logistic.smallest_gap", "distance_effect"),
    figures=figures,
    place=2,
    needs_direction=True,
)
