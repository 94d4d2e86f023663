"""A regression probe, with its cell and penalty chosen inside each training fold."""

import numpy as np
import torch

from recency.activations.cache import Cache
from recency.probes.splits import FOLDS

_PENALTIES = torch.logspace(-3, 4, 15, dtype=torch.float64)  # times the mean eigenvalue


def fit_ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, float, float]:
    """Weights, intercept, the penalty that generalised cross-validation picks, and its error."""
    centre, mean = x.mean(0, dtype=np.float64), float(y.mean())
    features, target = torch.from_numpy(x - centre), torch.from_numpy(y - mean).double()
    spectrum, axes = torch.linalg.eigh(features.T @ features)
    spectrum, reach = spectrum.clamp(min=0), axes.T @ (features.T @ target)
    penalties = _PENALTIES[:, None] * spectrum.mean().clamp(min=1e-12)
    solutions = reach / (spectrum + penalties)
    residual = target @ target - (solutions * (2 * reach - spectrum * solutions)).sum(1)
    freedom = (len(y) - 1 - (spectrum / (spectrum + penalties)).sum(1)).clamp(min=1e-6)
    errors = len(y) * residual / freedom**2
    best = int(errors.argmin())
    weights = (axes @ solutions[best]).numpy()
    return weights, mean - float(centre @ weights), float(penalties[best]), float(errors[best])


def nested_predictions(cache: Cache, target: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Held-out predictions of (entity,) `target`; `folds` has each entity's fold."""
    predictions, lowest = np.zeros(len(target)), np.full(FOLDS, np.inf)
    for cell in cache.cells:
        column = cache.column(cell)
        for fold in range(FOLDS):
            test = folds == fold
            weights, intercept, _, error = fit_ridge(column[~test], target[~test])
            if error < lowest[fold]:
                lowest[fold], predictions[test] = error, column[test] @ weights + intercept
    return predictions
