"""A regression probe, with its cell and penalty chosen inside each training fold."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recency.activations.cache import Cache
from recency.evidence.folds import FOLDS, INNER_PAIRS
from recency.plumbing.devices import choose_device
from recency.plumbing.progress import progress

_PENALTIES = torch.logspace(-2, 7, 28, dtype=torch.float64)  # times the median eigenvalue
_ROUNDING = 1e-13  # An eigenvalue below this share of the largest is zero.


@dataclass(frozen=True)
class Ridge:
    """Ridge regressions of several targets, at any penalty, from one decomposition.

    Attributes:
        spectrum: The eigenvalues of the centred features' Gram matrix, (axis,).
        axes: Its eigenvectors, (hidden, axis).
        reach: The product of each axis with each centred target, (axis, target).
        centre: The mean of the features, (hidden,).
        mean: The mean of the targets, (target,).
    """

    spectrum: Tensor
    axes: Tensor
    reach: Tensor
    centre: Tensor
    mean: Tensor

    @property
    def penalties(self) -> Tensor:
        """The penalties worth trying, (penalty,).

        They follow the median eigenvalue. In many models a few dimensions spread a thousand times
        as widely as the others, and those would decide a mean.
        """
        real = self.spectrum[self.spectrum > _ROUNDING * self.spectrum[-1]]
        return _PENALTIES.to(real.device) * (real.median() if len(real) else 1)

    def predict(self, x: Tensor, penalties: Tensor) -> Tensor:
        """Predict from (entity, hidden) `x` at each of `penalties`: (entity, penalty, target)."""
        solutions = self.reach[:, None] / (self.spectrum[:, None] + penalties)[..., None]
        weights = self.axes @ solutions.flatten(1)
        return ((x - self.centre) @ weights).unflatten(1, solutions.shape[1:]) + self.mean


def moments(x: Tensor, y: Tensor) -> Tensor:
    """Return all products of the columns of `x`, of `y` and of ones. They add up over rows."""
    table = torch.cat([x, y, torch.ones_like(y[:, :1])], 1)
    return table.T @ table


def fit_ridge(products: Tensor, hidden: int) -> Ridge:
    """Fit the rows whose `moments` are `products`, in which the first `hidden` are features."""
    means = products[-1] / products[-1, -1]
    centred = products[:hidden] - means[:hidden, None] * products[-1]
    spectrum, axes = torch.linalg.eigh(centred[:, :hidden])
    reach = axes.T @ centred[:, hidden:-1]
    return Ridge(spectrum.clamp(min=0), axes, reach, means[:hidden], means[hidden:-1])


def nested_predictions(
    cache: Cache, targets: np.ndarray, folds: np.ndarray, device: str = "cpu"
) -> np.ndarray:
    """Predict each entity's targets from the cell and penalty that did best without its fold.

    Both are chosen by cross-validation over the other four folds. So rows that share a fold, such
    as the spellings of one name, never vouch for each other.

    Args:
        cache: The activations. Every cell is tried.
        targets: The numbers to predict, (entity, target).
        folds: Each entity's fold, (entity,).
        device: Where to fit: auto, cpu or cuda.

    Returns:
        The held-out predictions, (entity, target).
    """
    where = choose_device(device)
    y = torch.as_tensor(targets.astype(float), device=where)
    rows = [torch.as_tensor(folds == fold, device=where) for fold in range(FOLDS)]
    predictions, lowest = torch.zeros_like(y), y.new_full((FOLDS, y.shape[1]), torch.inf)
    for cell in progress(cache.cells, "regressing"):
        x = torch.as_tensor(cache.column(cell), device=where).double()
        x -= x.mean(0)
        fitted, errors = _cross_validate([x[part] for part in rows], [y[part] for part in rows])
        for fold, test in enumerate(rows):
            error, best = errors[fold].min(0)
            chosen = fitted[fold][:, best, range(len(best))]
            predictions[test] = torch.where(error < lowest[fold], chosen, predictions[test])
            lowest[fold] = error.minimum(lowest[fold])
    return predictions.cpu().numpy()


def _cross_validate(xs: list[Tensor], ys: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Fit one cell, given each fold's features and targets.

    Returns:
        Each fold's held-out predictions, (entity, penalty, target), and the squared error of the
        cross-validation among the other folds, (fold, penalty, target).
    """
    products, hidden = list(map(moments, xs, ys)), xs[0].shape[1]

    def without(*folds: int) -> Ridge:
        kept = [part for fold, part in enumerate(products) if fold not in folds]
        return fit_ridge(sum(kept[1:], kept[0]), hidden)

    penalties, fitted = [], []
    for fold, fit in enumerate(map(without, range(FOLDS))):
        penalties.append(fit.penalties)
        fitted.append(fit.predict(xs[fold], fit.penalties))
    errors = ys[0].new_zeros(FOLDS, len(_PENALTIES), ys[0].shape[1])
    for pair in INNER_PAIRS:
        fit = without(*pair)
        for outer, tested in (pair, pair[::-1]):
            missed = fit.predict(xs[tested], penalties[outer]) - ys[tested][:, None]
            errors[outer] += missed.square().sum(0)
    return fitted, errors
