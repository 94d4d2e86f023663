"""Caches made of noise, with an answer planted in them or none."""

import numpy as np
import xarray as xr

from recency.activations.cache import Cache

HIDDEN = 12


def cohorts(count, partition):
    return np.array([f"D{number % partition + 1}" for number in range(count)])


def noise(count, seed, layers=2, tokens=3, hidden=HIDDEN):
    return np.random.default_rng(seed).standard_normal((count, layers, tokens, hidden), np.float32)


def as_cache(resid, labels, by=None, coordinates=None, **attributes):
    """Token 0 comes before the alias. The fixed cell is the last token of the last layer."""
    layers, tokens = resid.shape[-3:-1]
    extra = [by[0]] if by else []
    coords = {
        "layer": range(layers),
        "token": range(tokens),
        "cohort": ("entity", labels),
        "alias": ("entity", [f"alias {number}" for number in range(len(labels))]),
        "token_text": ("token", ["<|", *"$" * (tokens - 1)]),
        "varies": ("token", np.arange(tokens) > 0),
        **({by[0]: by[1]} if by else {}),
        **(coordinates or {}),
    }
    variables = {"resid": (["entity", *extra, "layer", "token", "hidden"], resid)}
    defaults = {"depth": layers, "last_token": tokens - 1, "softmax": "full"}
    return Cache(xr.Dataset(variables, coords, {**defaults, **attributes}))


def shifted(shifts, count=1200, seed=0):
    """Activations in which cohort k lies `shifts[k]` along one axis, at the fixed cell alone."""
    resid = noise(count, seed)
    resid[:, -1, -1, 0] += np.resize(shifts, count)
    return resid


def planted(shifts, count=1200, seed=0, **attributes):
    return as_cache(shifted(shifts, count, seed), cohorts(count, len(shifts)), **attributes)


def moved(cache):
    """The same activations, with the fixed cell and layer 0, token 1 exchanged."""
    resid = cache.data.resid.values.copy()
    resid[:, [0, -1], [1, -1]] = resid[:, [-1, 0], [-1, 1]]
    return Cache(cache.data.assign(resid=(cache.data.resid.dims, resid)))


def null(partition=2, count=1200, seed=9, **attributes):
    return planted([0] * partition, count, seed, **attributes)
