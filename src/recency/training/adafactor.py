"""transformers' Adafactor (`scale_parameter=False, relative_step=False`) in fewer passes.

`torch.optim.Adafactor` scales steps by the weights' size and is another optimizer.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

_EPS = 1e-30
_DECAY = -0.8


class Adafactor(torch.optim.Optimizer):
    """`full_rows` names matrices that stand for taller ones whose other rows get no gradient."""

    def __init__(
        self, params: Iterable[Any], lr: float, full_rows: Mapping[Tensor, int] | None = None
    ) -> None:
        super().__init__(list(params), {"lr": lr})
        self._full_rows = dict(full_rows or {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            vectors: dict[int, list[Tensor]] = {}
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                state["step"] = state.get("step", 0) + 1
                if weight.dim() < 2:
                    vectors.setdefault(state["step"], []).append(weight)
                else:
                    self._factored(weight, weight.grad, group["lr"])
            for step, weights in vectors.items():
                self._plain(weights, step, group["lr"])

    def _factored(self, weight: Tensor, grad: Tensor, lr: float) -> None:
        state = self.state[weight]
        rows, columns = self._full_rows.get(weight, grad.shape[-2]), grad.shape[-1]
        square = grad.square()
        by_row = square.mean(-1, keepdim=True).add_(_EPS)
        by_column = square.sum(-2, keepdim=True).div_(rows).add_(_EPS)
        share = state["step"] ** _DECAY
        row = state.setdefault("row", by_row).lerp_(by_row, share)
        column = state.setdefault("column", by_column).lerp_(by_column, share)
        row_mean = row.sum(-2, keepdim=True).div_(rows)
        update = torch.mul(grad, (row / row_mean).rsqrt_(), out=square).mul_(column.rsqrt())
        size = grad.numel() // (grad.shape[-2] * columns) * rows * columns
        # The update's root mean square is clipped at 1, on the device: no wait for its value.
        flat = update.flatten()
        weight.addcdiv_(update, flat.dot(flat).div_(size).sqrt_().clamp_(min=1), value=-lr)

    def _plain(self, weights: list[Tensor], step: int, lr: float) -> None:
        grads = [weight.grad for weight in weights if weight.grad is not None]
        squares = torch._foreach_mul(grads, grads)
        torch._foreach_add_(squares, _EPS)
        means = [self.state[w].setdefault("mean", s) for w, s in zip(weights, squares, strict=True)]
        torch._foreach_lerp_(means, squares, step**_DECAY)
        updates = torch._foreach_div(grads, torch._foreach_sqrt(means))
        rms = torch._foreach_div(torch._foreach_norm(updates), [g.numel() ** 0.5 for g in grads])
        torch._foreach_clamp_min_(rms, 1.0)
        torch._foreach_div_(updates, rms)
        torch._foreach_add_(weights, updates, alpha=-lr)
