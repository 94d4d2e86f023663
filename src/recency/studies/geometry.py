"""Do six centroids lie on one line, and is it the same line across prompts and training runs?

Noise bends centroids and shortens cosines. So entities are dealt into slices, and every product of
two centroids takes them from different slices, where their noise is independent.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from recency.activations.cache import Cache
from recency.evidence import intervals
from recency.evidence.folds import make_folds
from recency.evidence.verdicts import FOUND, Claim, judge
from recency.figures import style
from recency.figures.style import Figures, panels, words
from recency.probes.grid import Prober
from recency.probes.transfer import across_prompts, last_column
from recency.recipe.declarations import Study
from recency.recipe.results import Result

FIRST = (1, 2, 3, 4, 5, 6)
# The second run's order is uncorrelated with the first's, so that their axes can share time alone.
SECOND = (3, 5, 1, 4, 6, 2)
_PROMPTS = ("stand_for", "name", "who")
_PARAPHRASES = ("meaning", "refer", "known")
_SLICES = 20


def analyse(prober: Prober, first: Cache, second: Cache, **prompts: Cache) -> Result:
    """Measure how straight the six centroids lie, and how well their axes agree.

    Args:
        prober: The project's probe settings.
        first: The cache after training on D1 to D6 in that order.
        second: The cache of an independent run, which trained them in the order `SECOND`.
        **prompts: Caches of the first run's checkpoint under other prompts, by the prompt's name.
    """
    first.require_same_entities(second)
    layer, cohorts = first.require_fixed_cell().layer, first.cohorts
    units = len(set(cohorts if first.blocks is None else first.blocks))
    count = _SLICES if first.blocks is None else min(_SLICES, units // len(FIRST))
    count = min(count, len(cohorts) // len(FIRST))
    slices = make_folds(cohorts, prober.seed, first.blocks, count)

    def centroids(cache: Cache, order: tuple[int, ...]) -> np.ndarray:
        """Return each slice's centred cohort means in training order, (slice, turn, hidden)."""
        column = last_column(cache, layer).astype(np.float64)
        rows = [[(slices == s) & (cohorts == f"D{k}") for k in order] for s in range(count)]
        means = np.array([[column[members].mean(0) for members in part] for part in rows])
        return means - means.mean(1, keepdims=True)

    paths = {name: centroids(cache, FIRST) for name, cache in {"main": first, **prompts}.items()}
    paths["second_run"] = centroids(second, SECOND)
    axes = {name: np.einsum("t,sth->sh", np.arange(6) - 2.5, path) for name, path in paths.items()}
    clear = {name: _has_length(axis) for name, axis in axes.items()}

    def cosine(a: str, b: str, tests: int = 1) -> intervals.Estimate | None:
        return _cosine(axes[a], axes[b], tests) if clear[a] and clear[b] else None

    def least(names: tuple[str, ...]) -> intervals.Estimate | None:
        if not all(clear[name] for name in ("main", *names)):
            return None
        return intervals.weakest(lambda k: [_cosine(axes["main"], axes[n], k) for n in names])

    paraphrased = {"main": first, **{name: prompts[name] for name in _PARAPHRASES}}
    transfer, weakest = across_prompts(prober, paraphrased, layer, prober.task(first, "D1", "D6"))
    metrics = {
        "layer": layer,
        "has_axis": clear["main"],
        "straightness": _straightness(paths["main"]) if clear["main"] else None,
        "cosine": {
            "prompts": least(_PROMPTS),
            "paraphrases": least(_PARAPHRASES),
            "runs": cosine("main", "second_run"),
        },
        "paraphrase_transfer": weakest,
    }
    pairs = [(a, b, (cosine(a, b) or {}).get("value")) for a, b in combinations(axes, 2)]
    table = pd.DataFrame(pairs, columns=["axis", "other", "cosine"])
    return Result(metrics, {"cosines": table, "transfer": transfer})


def _across(a: np.ndarray, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function of some slices that averages `a[s] @ b[t].T` over those with s != t."""
    products = np.einsum("sih,tjh->stij", a, b) * (1 - np.eye(len(a)))[..., None, None]
    return lambda some: products[np.ix_(some, some)].sum((0, 1)) / (len(some) * (len(some) - 1))


def _has_length(axis: np.ndarray) -> bool:
    """Return whether a (slice, hidden) axis is clearly longer than noise alone would make it."""
    square = _across(axis[:, None], axis[:, None])
    return judge(intervals.jackknife(lambda some: square(some).item(), len(axis)), null=0) == FOUND


def _cosine(a: np.ndarray, b: np.ndarray, tests: int) -> intervals.Estimate:
    """Estimate the cosine between two axes, each given for every slice as (slice, hidden)."""
    ab, aa, bb = (_across(u[:, None], v[:, None]) for u, v in ((a, b), (a, a), (b, b)))

    def cosine(some: np.ndarray) -> float:
        return (ab(some) / np.sqrt(np.abs(aa(some) * bb(some)))).item()

    return intervals.jackknife(cosine, len(a), tests)


def _straightness(centroids: np.ndarray) -> intervals.Estimate:
    """Estimate the share of the centroids' variance that lies along their best line."""
    gram = _across(centroids, centroids)

    def share(some: np.ndarray) -> float:
        return float(np.linalg.eigvalsh(gram(some))[-1] / np.trace(gram(some)))

    return intervals.jackknife(share, len(centroids))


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
    return Claim(
        f"The centroids' axis is shared {text}", f"cosine.{key}", margin=0, applies="has_axis"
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
    claims=(
        Claim(
            "The centroids lie nearly straight (share of variance on one line, above 0.8)",
            "straightness",
            null=0.8,
            margin=0,
            applies="has_axis",
        ),
        _parallel("across the paper's prompts (least cosine, above 0.5)", "prompts"),
        _parallel("with paraphrases (least cosine, above 0.5)", "paraphrases"),
        _parallel("with an independent run (cosine, above 0.5)", "runs"),
        Claim("The probe transfers between paraphrases (weakest pair)", "paraphrase_transfer"),
    ),
    figures=figures,
    place=13,
)
