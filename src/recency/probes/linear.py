"""Fit logistic or difference-of-means probes, on raw or standardised features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recency.probes.solver import solve
from recency.settings.schema import Probe


@dataclass(frozen=True)
class Fits:
    """A batch of fitted linear probes, whose positive scores mean the later cohort.

    Attributes:
        weights: The coefficients, (cell, fit, hidden). They apply to raw activations even if the
            probes were fitted on standardised ones.
        biases: The intercepts, (cell, fit).
    """

    weights: np.ndarray
    biases: np.ndarray

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Score (cell, entity, hidden) activations with every probe, giving (cell, fit, entity)."""
        products = torch.from_numpy(self.weights) @ torch.as_tensor(columns, dtype=torch.float32).mT
        return products.numpy() + self.biases[..., None]


def fit(
    columns: np.ndarray,
    late: np.ndarray,
    masks: np.ndarray,
    probe: Probe,
    device: torch.device | str = "cpu",
) -> Fits:
    """Fit one probe for every pair of a cell (a layer at a token) and a set of training entities.

    Both cohorts weigh the same, as with scikit-learn's `class_weight="balanced"`.

    Args:
        columns: The activations, (cell, entity, hidden).
        late: Whether each entity is in the later cohort, (entity,).
        masks: Whether each fit trains on each entity, (fit, entity).
        probe: The kind of probe and its settings.
        device: The device to fit on.
    """
    used = masks.any(0)
    x = torch.as_tensor(columns if used.all() else columns[:, used], device=device).float()
    y = torch.as_tensor(late[used], device=device).float()
    mask = torch.as_tensor(masks[:, used], device=device).float()
    centre = x.mean(1, keepdim=True)
    x = x - centre
    early_share, late_share = (
        part / part.sum(1, keepdim=True) for part in (mask * (1 - y), mask * y)
    )
    variance = _variance(x, mask) if probe.features == "standardised" else x.new_ones(1, 1, 1)
    if probe.kind == "difference_of_means":
        early_mean, late_mean = early_share @ x, late_share @ x
        w = torch.nn.functional.normalize((late_mean - early_mean) / variance, dim=-1)
        b = -(w * (early_mean + late_mean)).sum(-1) / 2
    else:
        weights = (early_share + late_share) * mask.sum(1, keepdim=True) / 2
        # Standardising a feature is the same as scaling its penalty by its variance.
        w, b = (solve if probe.solver == "batched" else _sklearn)(x, y, weights, probe.C, variance)
    return Fits(w.cpu().numpy(), (b - (w * centre).sum(-1)).cpu().numpy())


def _variance(x: Tensor, mask: Tensor) -> Tensor:
    """Return each feature's variance over each fit's training rows, or 1 if it is constant."""
    share = mask / mask.sum(1, keepdim=True)
    square = share @ x.square()
    variance = square - (share @ x).square()
    return torch.where(variance > 1e-5 * square + 1e-12, variance, 1)


def _sklearn(
    x: Tensor, y: Tensor, weights: Tensor, C: float, penalty: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve the same problems as `solver.solve`, one at a time with scikit-learn."""
    from sklearn.linear_model import LogisticRegression

    scales = penalty.expand(len(x), len(weights), x.shape[2]).sqrt().cpu().numpy()
    w, b = np.zeros_like(scales), np.zeros(scales.shape[:2], np.float32)
    for cell, number in np.ndindex(*b.shape):
        weight = weights[number].cpu().numpy()
        rows = weight > 0
        features = x[cell].cpu().numpy()[rows].astype(np.float64) / scales[cell, number]
        model = LogisticRegression(C=C, tol=1e-6, max_iter=10_000)
        model.fit(features, y.cpu().numpy()[rows], weight[rows])
        w[cell, number], b[cell, number] = (
            model.coef_[0] / scales[cell, number],
            model.intercept_[0],
        )
    return torch.from_numpy(w).to(x.device), torch.from_numpy(b).to(x.device)
