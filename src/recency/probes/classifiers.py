"""Fit any scikit-learn classifier in the place of a linear probe."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

_SURE = 1e-6  # A probability of 0 or 1 would give an infinite score.
_UPDATES, _BATCH, _FEWEST_EPOCHS = 400, 200, 10


def mlp(rows: int) -> MLPClassifier:
    """Return what `kind: mlp` fits on `rows` training rows: one hidden layer of 128 units.

    It takes a set number of updates. Early stopping on a few rows ends before it has learned.
    """
    epochs = max(_FEWEST_EPOCHS, _UPDATES // math.ceil(rows / _BATCH))
    return MLPClassifier((128,), alpha=2, learning_rate_init=3e-3, max_iter=epochs)


@dataclass(frozen=True)
class Classifiers:
    """For each cell and each set of training rows, a fitted scaler and a fitted classifier."""

    fitted: list[list[tuple[StandardScaler, Any]]]

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Score (cell, entity, hidden) activations with every fit, giving (cell, fit, entity)."""
        cells = zip(self.fitted, columns, strict=True)
        return np.array([[_score(m, s.transform(x)) for s, m in fits] for fits, x in cells])


def _score(model: Any, x: np.ndarray) -> np.ndarray:
    if hasattr(model, "decision_function"):
        return model.decision_function(x)
    late = model.predict_proba(x)[:, 1] if hasattr(model, "predict_proba") else model.predict(x)
    return logit(late.astype(float).clip(_SURE, 1 - _SURE))


def fit(
    columns: np.ndarray, late: np.ndarray, masks: np.ndarray, kind: Any, scale: bool, seed: int
) -> Classifiers:
    """Fit a copy of `kind` for every cell and row of `masks`, which are as for `linear.fit`.

    With `scale`, features are standardised on the training rows. A classifier with no
    `random_state` gets `seed`. One that takes weights for its rows weighs both cohorts the same.
    """
    parameters = kind.get_params().items()
    seeds = {
        key: seed for key, value in parameters if key.endswith("random_state") and value is None
    }

    def one(x: np.ndarray, y: np.ndarray) -> tuple[StandardScaler, Any]:
        scaler, model = StandardScaler(with_mean=scale, with_std=scale), clone(kind)
        weighs = has_fit_parameter(model, "sample_weight")
        weights = {"sample_weight": compute_sample_weight("balanced", y)} if weighs else {}
        return scaler, model.set_params(**seeds).fit(scaler.fit_transform(x), y, **weights)

    # Whatever a classifier has learned when it stops is what gets scored.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return Classifiers([[one(x[m], late[m].astype(int)) for m in masks] for x in columns])
