"""Time `recency.probe` with each pool and kind, and `recency.regress`, on one cache.

Without CACHE it reads noise: 16,000 entities, one layer of 576 features, and 9 tokens. The baseline
is scikit-learn's cross-validation of the concatenated probe at one layer, on the same folds.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import xarray as xr
from common import finish, summary, timed
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import recency
from recency.probes.features import as_cache


def noise(count: int) -> xr.Dataset:
    """Every token shares half of its variance with the others, and holds a little of the cohort."""
    rng, late = np.random.default_rng(0), np.arange(count) % 2
    resid = rng.standard_normal((count, 1, 9, 576), np.float32) + rng.standard_normal(
        (count, 1, 1, 576), np.float32
    )
    resid[..., 0] += late[:, None, None]
    variables = {"resid": (("entity", "layer", "token", "hidden"), resid)}
    return xr.Dataset(variables, {"cohort": ("entity", np.where(late, "D2", "D1"))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", nargs="?", help="A cache's name or path, such as d1_d2.")
    parser.add_argument("--entities", type=int, default=16_000)
    options = parser.parse_args()
    data = recency.open_activations(options.cache) if options.cache else noise(options.entities)
    column, labels = data.resid.isel(layer=-1, token=-1).values, data.cohort.values
    recency.probe(column[:200], labels[:200], kind="mlp")  # loads the libraries
    ways = {
        "one column": partial(recency.probe, column, labels),
        "every cell": partial(recency.probe, data),
        "pool=mean": partial(recency.probe, data, pool="mean"),
        "pool=concatenate": partial(recency.probe, data, pool="concatenate"),
        "kind=mlp, one column": partial(recency.probe, column, labels, kind="mlp"),
        "regress, pool=mean": partial(recency.regress, data, column[:, 0], pool="mean"),
    }
    each = {name: round(timed(work)[0], 2) for name, work in ways.items()}

    layer = data.isel(layer=[-1])
    ours, found = timed(partial(recency.probe, layer, pool="concatenate"))
    features = as_cache(layer, "concatenate").column(found.cell)
    plain = make_pipeline(StandardScaler(), LogisticRegression(C=0.1))
    folds = PredefinedSplit(found.scores["fold"])
    with warnings.catch_warnings(action="ignore"):  # It stops short of the optimum.
        theirs, scores = timed(partial(cross_val_score, plain, features, labels, cv=folds))
    seconds, gap = {"ours": ours, "scikit_learn": theirs}, abs(found.accuracy - scores.mean())
    finish(summary(f"{len(labels)} entities", seconds, gap < 0.01, each=each, accuracy_gap=gap))


if __name__ == "__main__":
    main()
