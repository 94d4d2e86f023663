"""A regression probe, with its cell and penalty chosen inside each training fold."""

import numpy as np
import torch
from torch import Tensor

from recency.activations.cache import Cache
from recency.evidence.folds import FOLDS
from recency.plumbing.devices import choose_device
from recency.plumbing.progress import progress

_PENALTIES = torch.logspace(-3, 4, 15, dtype=torch.float64)  # times the mean eigenvalue


def fit_ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Fit (entity, target) `y` on (entity, hidden) `x`, on their device, with one decomposition.

    Returns (hidden, target) weights, and for each target the intercept, the penalty that
    generalised cross-validation picks, and its error.
    """
    centre, mean = x.mean(0, dtype=torch.float64), y.double().mean(0)
    features, targets = x - centre, y - mean
    spectrum, axes = torch.linalg.eigh(features.T @ features)
    spectrum, reach = spectrum.clamp(min=0), (targets.T @ features @ axes)[:, None]
    penalties = _PENALTIES.to(x.device)[:, None] * spectrum.mean().clamp(min=1e-12)
    solutions = reach / (spectrum + penalties)  # (target, penalty, axis)
    explained = (solutions * (2 * reach - spectrum * solutions)).sum(2)
    freedom = (len(y) - 1 - (spectrum / (spectrum + penalties)).sum(1)).clamp(min=1e-6)
    errors, best = (len(y) * (targets.square().sum(0)[:, None] - explained) / freedom**2).min(1)
    weights = axes @ solutions[range(len(best)), best].T
    return weights, mean - centre @ weights, penalties[best, 0], errors


def nested_predictions(
    cache: Cache, targets: np.ndarray, folds: np.ndarray, device: str = "cpu"
) -> np.ndarray:
    """Predict each entity's targets from the cell that did best without the entity's fold.

    Args:
        cache: The activations. Every cell is tried.
        targets: The numbers to predict, (entity, target).
        folds: Each entity's fold, (entity,).
        device: Where to fit: auto, cpu or cuda.

    Returns:
        The held-out predictions, (entity, target).
    """
    where = choose_device(device)
    y, fold_of = (torch.as_tensor(part, device=where) for part in (targets.astype(float), folds))
    predictions, lowest = torch.zeros_like(y), y.new_full((FOLDS, y.shape[1]), torch.inf)
    for cell in progress(cache.cells, "regressing"):
        column = torch.as_tensor(cache.column(cell), device=where)
        for fold in range(FOLDS):
            test = fold_of == fold
            weights, intercept, _, error = fit_ridge(column[~test], y[~test])
            better, fitted = error < lowest[fold], column[test].double() @ weights + intercept
            predictions[test] = torch.where(better, fitted, predictions[test])
            lowest[fold] = error.minimum(lowest[fold])
    return predictions.cpu().numpy()
