"""Solve many L2-regularised logistic regressions at once, by L-BFGS in whitened coordinates.

Each minimises scikit-learn's objective, `C * sum(weight * log_loss) + |w|^2 / 2`, with a free
intercept. Whitening by a bound on the Hessian changes the path, never the optimum: it is shared by
all the fits on one column and brings hundreds of iterations down to tens.
"""

import torch
from torch import Tensor

from recency.plumbing.errors import RecencyError

_MEMORY = 8
_MAX_ITERATIONS = 3000
_TOLERANCE = 2e-4  # of a step's length against the solution's
_LOGIT_TOLERANCE = 1e-5  # or of how far it moves the scores
_CURVATURE = 0.2  # a typical p * (1 - p)
_GRAM_ROWS = 4096


def solve(
    x: Tensor, y: Tensor, weights: Tensor, C: float, penalty: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression for every pair of a cell and a row of `weights`.

    If any fit fails to converge in the precision of `x`, all are solved again in float64.

    Args:
        x: The features, centred over entities, (cell, entity, hidden).
        y: The labels, 0 or 1, (entity,).
        weights: Each entity's weight in each fit, (fit, entity). A weight of 0 leaves it out.
        C: The inverse strength of the regularisation, as in scikit-learn.
        penalty: A factor on each squared coefficient, which broadcasts to (cell, fit, hidden).

    Returns:
        The coefficients, (cell, fit, hidden), and the intercepts, (cell, fit).
    """
    cells, _, d = x.shape
    penalty = penalty.expand(cells, len(weights), d)
    for dtype in (x.dtype, torch.float64):
        design = torch.nn.functional.pad(x.to(dtype), (0, 1), value=1.0)
        ridge = torch.nn.functional.pad(penalty.to(dtype), (0, 1))
        solution = _minimise(design, y.to(dtype), C * weights.to(dtype), ridge)
        if solution is not None:
            return solution[..., :-1].to(x.dtype), solution[..., -1].to(x.dtype)
    raise RecencyError(
        "A probe did not converge. Lower its C, or set its features to standardised."
    )


def _whitener(x: Tensor, costs: Tensor, ridge: Tensor) -> Tensor:
    """Return for each cell a matrix M such that M H M' is near the identity, for the Hessian H."""
    hessian = torch.diag_embed(ridge.mean(1).double())
    roots = (_CURVATURE * costs.mean(0)).sqrt()[:, None].double()
    for rows, root in zip(x.split(_GRAM_ROWS, 1), roots.split(_GRAM_ROWS), strict=True):
        scaled = rows * root
        hessian.baddbmm_(scaled.mT, scaled)
    hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-9)
    identity = torch.eye(x.shape[2], dtype=hessian.dtype, device=x.device)
    lower = torch.linalg.cholesky(hessian)
    return torch.linalg.solve_triangular(lower, identity, upper=False).to(x.dtype)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _direction(gradient: Tensor, memory: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Compute the L-BFGS search direction from the remembered steps, by the two-loop recursion."""
    direction, shares = -gradient, []
    for moved, change, inverse in reversed(memory):
        shares.append(inverse * _dot(moved, direction))
        direction = direction.addcmul(shares[-1], change, value=-1)
    if memory:
        _, change, inverse = memory[-1]
        direction = direction / torch.where(inverse > 0, inverse * _dot(change, change), 1)
    for (moved, change, inverse), share in zip(memory, reversed(shares), strict=True):
        direction = direction.addcmul(share - inverse * _dot(change, direction), moved)
    return direction


def _minimise(x: Tensor, y: Tensor, costs: Tensor, ridge: Tensor) -> Tensor | None:
    """Return the coefficients of all the fits, or None unless every one of them converges."""
    whiten = _whitener(x, costs, ridge)
    w, white = torch.zeros_like(ridge), torch.zeros_like(ridge)
    logits = x.new_zeros(len(x), *costs.shape)
    gradient = ((0.5 - y) * costs).expand_as(logits) @ x @ whiten.mT
    quiet = torch.zeros_like(ridge[..., :1])  # short steps in a row
    # Where the cohorts' rows are the same, as at a balanced alias's first token, the solution is 0.
    negligible = _LOGIT_TOLERANCE**2 * _CURVATURE * costs.sum(1, keepdim=True)
    memory: list[tuple[Tensor, Tensor, Tensor]] = []
    for _ in range(_MAX_ITERATIONS):
        # A finished fit stays put, so its result does not depend on its neighbours in the batch.
        direction = _direction(gradient, memory) * (quiet < 2)
        along = direction @ whiten
        shift = along @ x.mT
        start, step = _dot(gradient, direction), torch.ones_like(quiet)
        # The search uses slopes alone: near the optimum float32 cannot tell losses apart.
        for attempt in range(30):
            trial, trial_w = logits.addcmul(step, shift), w.addcmul(step, along)
            residual = trial.sigmoid().sub_(y).mul_(costs)
            slope = _dot(residual, shift) + _dot(ridge * trial_w, along)
            overshot = (slope > -0.5 * start) & (start < 0)
            if attempt == 29 or not overshot.any():
                break
            step = torch.where(overshot, step * (start / (start - slope)).clamp(0.1, 0.9), step)
        logits, w, moved = trial, trial_w, step * direction
        white = white + moved
        previous, gradient = gradient, (residual @ x + ridge * w) @ whiten.mT
        curve = _dot(moved, gradient - previous)
        entry = (moved, gradient - previous, torch.where(curve > 1e-30, 1 / curve, 0))
        memory = [*memory[1 - _MEMORY :], entry]
        enough = (_TOLERANCE**2 * _dot(white, white)).maximum(negligible)
        short = _dot(direction, direction) <= enough
        quiet = (quiet + 1) * short
        if (quiet >= 2).all():
            return w if w.isfinite().all() else None
    return None
