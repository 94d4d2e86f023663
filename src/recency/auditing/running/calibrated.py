"""The saved probe: a recency score, and cohort probabilities calibrated on top of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from recency.activations.cache import Cache, Cell
from recency.auditing.inputs.items import NEVER
from recency.plumbing.manifests import read_manifest, write_manifest
from recency.probes.grid import Prober

_ARRAYS = "probe.safetensors"
_CALIBRATION_BINS = 10


def ends(order: list[str]) -> tuple[str, str]:
    """Return the oldest and newest trained cohorts; with just one, never seen stands in first."""
    return order[1 if order[0] == NEVER and len(order) > 2 else 0], order[-1]


@dataclass(frozen=True)
class CalibratedProbe:
    """Linear probes on activations, and a logistic model from their scores to the cohorts.

    Direction 0 is recency. Direction 1, if there is one, tells seen items from never-seen ones.

    Attributes:
        order: The cohorts, oldest first.
        cells: The layer and token that each direction reads.
        weights: The directions, (direction, hidden).
        biases: Their intercepts, (direction,).
        slopes: The map from scores to the cohorts' logits, (cohort, direction).
        offsets: Its intercepts, (cohort,).
    """

    order: list[str]
    cells: list[Cell]
    weights: np.ndarray
    biases: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    def scores(self, cache: Cache) -> np.ndarray:
        """Return the (entity, direction) scores of the entities in a cache that has `cells`."""
        parts = zip(self.cells, self.weights, strict=True)
        return np.column_stack([cache.column(cell) @ w for cell, w in parts]) + self.biases

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Turn (entity, direction) scores into (entity, cohort) probabilities, in `order`."""
        return softmax(scores @ self.slopes.T + self.offsets, axis=1)


def fit_probe(prober: Prober, cache: Cache, order: list[str]) -> CalibratedProbe:
    """Fit a probe on `cache` for the cohorts `order`, and calibrate it on held-out scores."""
    cohorts = cache.cohorts
    tasks = [prober.task(cache, *ends(order))]
    if order[0] == NEVER and len(order) > 2:
        seen = np.where(cohorts == NEVER, NEVER, "seen")
        tasks.append(prober.task(seen, NEVER, "seen", cache.blocks))
    grids = [prober.grid(cache, task) for task in tasks]
    cells = [grid.usual_cell for grid in grids]
    # The mean of the five folds' probes has the scale of the held-out scores calibrated below.
    fits = [
        prober.fit_linear(cache.column(c), t.late, t.masks())
        for c, t in zip(cells, tasks, strict=True)
    ]
    held_out = np.column_stack([grid.at(cell) for grid, cell in zip(grids, cells, strict=True)])
    scale = np.maximum(held_out.std(0), 1e-9)
    model = LogisticRegression(max_iter=1000).fit(held_out / scale, _numbers(cohorts, order))
    slopes, offsets = model.coef_ / scale, model.intercept_
    if len(order) == 2:
        slopes, offsets = np.vstack([0 * slopes, slopes]), np.append(0, offsets)
    weights = np.stack([part.weights[0].mean(0) for part in fits])
    return CalibratedProbe(
        order, cells, weights, np.array([p.biases.mean() for p in fits]), slopes, offsets
    )


def _numbers(cohorts: np.ndarray, order: list[str]) -> np.ndarray:
    return (cohorts[:, None] == np.array(order)).argmax(1)


def calibration(probe: CalibratedProbe, cache: Cache) -> dict[str, Any]:
    """Measure how well a probe's probabilities fit the entities of a cache that it never saw.

    `brier_by_shares` is the Brier score of always answering with the cohorts' shares.
    """
    truth = np.eye(len(probe.order))[_numbers(cache.cohorts, probe.order)]
    chances = probe.probabilities(probe.scores(cache))
    confidence, right = chances.max(1), chances.argmax(1) == truth.argmax(1)
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return {
        "entities": len(truth),
        "accuracy": right.mean(),
        "mean_confidence": confidence.mean(),
        "expected_error": np.abs(np.bincount(bins, confidence - right)).sum() / len(truth),
        "brier": ((chances - truth) ** 2).sum(1).mean(),
        "brier_by_shares": truth.var(0).sum(),
    }


def save_probe(probe: CalibratedProbe, folder: Path, record: Mapping[str, Any]) -> None:
    """Write a probe into `folder`, with `record` in its manifest."""
    folder.mkdir(exist_ok=True)
    names = ("weights", "biases", "slopes", "offsets")
    save_file(
        {name: np.ascontiguousarray(getattr(probe, name)) for name in names}, folder / _ARRAYS
    )
    write_manifest(folder, "probe", {**record, "order": probe.order, "cells": probe.cells})


def load_probe(folder: Path) -> tuple[CalibratedProbe, dict[str, Any]]:
    """Return the probe that is stored in `folder`, and its manifest."""
    record = read_manifest(folder, "probe")
    cells = [Cell(*cell) for cell in record["cells"]]
    return CalibratedProbe(record["order"], cells, **load_file(folder / _ARRAYS)), record
