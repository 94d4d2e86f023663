"""Do six centroids lie on one line, and is it the same line across prompts and training runs?"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.declarations import Study
from recency.evidence.folds import FOLDS
from recency.evidence.results import Result
from recency.evidence.verdicts import Claim
from recency.figures import style
from recency.figures.style import Figures, panels, words
from recency.probes.grid import Prober
from recency.probes.transfer import across_prompts, at_last_token, last_column, with_main
from recency.studies.cells import CHOSEN, at_chosen_cell
from recency.studies.paths import NO_AXIS, Path, cosine, path, straightness

FIRST = (1, 2, 3, 4, 5, 6)
# The second run's order is uncorrelated with the first's, so that their axes can share time alone.
SECOND = (3, 5, 1, 4, 6, 2)
_PROMPTS = ("stand_for", "name", "who")
_PARAPHRASES = ("meaning", "refer", "known")


def analyse(prober: Prober, first: Cache, second: Cache, **prompts: Cache) -> Result:
    """Measure how straight the six centroids lie, and how well their axes agree.

    Args:
        prober: The project's probe settings.
        first: The cache after training on D1 to D6 in that order.
        second: The cache of an independent run, which trained them in the order `SECOND`.
        **prompts: Caches of the first run's checkpoint under other prompts, by the prompt's name.
    """
    first.require_same_entities(second)
    cell, task = first.require_fixed_cell(), prober.task(first, "D1", "D6")
    caches = {"main": first, **prompts, "second_run": second}
    every = with_main(first, prompts)
    paraphrased = {name: cache for name, cache in every.items() if name not in _PROMPTS}
    whole = _paths({name: last_column(c, cell.layer) for name, c in caches.items()}, first, prober)
    transfer, weakest = across_prompts(prober, paraphrased, [cell.layer] * FOLDS, task)
    shape = _shape(whole, {name: whole[name] for name in every})
    metrics = {"layer": cell.layer, **shape, "paraphrase_transfer": weakest}

    # Centroids of different cells cannot be pooled over folds. So the cell is chosen on D1 and D6,
    # and only the four other cohorts are measured there. The other prompts keep their last token.
    grid = prober.grid(first, task)
    last = at_last_token(prober, every, task)
    runs = {"main": first.column(grid.usual_cell), "second_run": second.column(grid.usual_cell)}
    asked = {name: last_column(cache, last.usual_cell.layer) for name, cache in every.items()}
    layers = [cell.layer for cell in last.fold_cells]
    metrics[CHOSEN] = {
        **grid.usual_cell._asdict(),
        **_shape(*(_paths(part, first, prober, FIRST[1:-1]) for part in (runs, asked))),
        "paraphrase_transfer": across_prompts(prober, paraphrased, layers, task)[1],
    }
    pairs = [
        (a, b, (_agreement(whole, [a, b]) or {}).get("value")) for a, b in combinations(whole, 2)
    ]
    table = pd.DataFrame(pairs, columns=["axis", "other", "cosine"])
    return Result(metrics, {"cosines": table, "transfer": transfer})


def _paths(
    columns: Mapping[str, np.ndarray], cache: Cache, prober: Prober, among: Sequence[int] = FIRST
) -> dict[str, Path]:
    """Return the path of the cohorts `among` in each of the (entity, hidden) `columns`."""
    found = {}
    for name, column in columns.items():
        order = SECOND if name == "second_run" else FIRST
        turns = {f"D{k}": turn for turn, k in enumerate(order) if k in among}
        found[name] = path(column, cache, prober.seed, turns)
    return found


def _shape(runs: Mapping[str, Path], prompts: Mapping[str, Path]) -> dict[str, Any]:
    """Measure the straightness of the main path, and its agreement with the others."""
    return {
        "has_axis": runs["main"].axis is not None,
        "straightness": straightness(runs["main"]),
        "cosine": {
            "prompts": _agreement(prompts, ["main", *_PROMPTS]),
            "paraphrases": _agreement(prompts, ["main", *_PARAPHRASES]),
            "runs": _agreement(runs, ["main", "second_run"]),
        },
    }


def _agreement(paths: Mapping[str, Path], names: Sequence[str]) -> intervals.Estimate | None:
    """Estimate the least cosine of the first axis with the others, or None if one is unclear.

    The axes are those of the `names` that `paths` has.
    """
    given = [paths[name].axis for name in names if name in paths]
    if len(axes := [axis for axis in given if axis is not None]) < len(given):
        return None
    return intervals.weakest(lambda tests: [cosine(axes[0], other, tests) for other in axes[1:]])


def figures(result: Result) -> Figures:
    """Draw the cosines between the axes, and the probe's transfer between paraphrases."""
    figure, (left, right) = panels(1, 2, (5.2, 4.2))
    cosines = result.tables["cosines"]
    table = cosines.pivot(index="axis", columns="other", values="cosine")
    table = table.loc[cosines["axis"].unique(), cosines["other"].unique()]
    style.heat_map(
        left, table.rename(words).rename(columns=words), "cosine", cmap="RdBu", vmin=-1, vmax=1
    )
    left.set_title("Cosines between axes (grey: no clear axis)")
    transfer = result.tables["transfer"].pivot(
        index="trained_on", columns="tested_on", values="accuracy"
    )
    style.heat_map(right, transfer, "D1 vs D6", vmin=0.5, vmax=1)
    right.set(xlabel="prompt tested on", ylabel="prompt trained on", title="Paraphrases")
    style.slant(left)
    return {"axes": figure}


def _parallel(text: str, key: str) -> Claim:
    text = f"That line points the same way {text}"
    return Claim(text, f"cosine.{key}", margin=0, applies="has_axis", if_null=NO_AXIS)


_CLAIMS = (
    Claim(
        "Six cohorts' centroids lie near one line (its share of their variance is above 0.8)",
        "straightness",
        null=0.8,
        margin=0,
        applies="has_axis",
        if_null=NO_AXIS,
    ),
    _parallel("under all the paper's prompts (every cosine is above 0.5)", "prompts"),
    _parallel("under reworded prompts (every cosine is above 0.5)", "paraphrases"),
    _parallel("in a second training run (the cosine is above 0.5)", "runs"),
    Claim(
        "A probe that is fitted on one wording works on another (the worst pair)",
        "paraphrase_transfer",
    ),
)
STUDY = Study(
    question="Do six centroids lie on one line, the same across prompts and training runs?",
    needs={
        "first": "six_d6",
        "second": "rerun_6",
        **{name: f"six_d6__{name}" for name in (*_PROMPTS, *_PARAPHRASES)},
    },
    checkpoints={
        f"rerun_{turn}": {
            "parent": f"rerun_{turn - 1}" if turn > 1 else "base",
            "partition": 6,
            "cohorts": [cohort],
        }
        for turn, cohort in enumerate(SECOND, 1)
    },
    views={
        f"six_d6__{name}": {"checkpoint": "six_d6", "prompt": name, "tokens": [-1]}
        for name in _PARAPHRASES
    },
    analyse=analyse,
    claims=(*_CLAIMS, *at_chosen_cell(_CLAIMS)),
    leads=("straightness", "cosine.prompts", "cosine.runs"),
    figures=figures,
    place=13,
    needs_direction=True,
)
