"""Take the steps of transformers' Adafactor in fewer passes over the weights.

It matches `scale_parameter=False, relative_step=False`. `torch.optim.Adafactor` scales steps by the
weights' size and is another optimizer.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

_EPS = 1e-30
_DECAY = -0.8
# On a GPU, launching a small matrix's kernels takes longer than running them, so those of one shape
# are stacked, up to this many values.
STACKED = {"cpu": 0}
_GPU_STACKED = 2**24


class Adafactor(torch.optim.Optimizer):
    """Adafactor with a fixed learning rate, which also works on some of a matrix's rows.

    Args:
        params: The weights, or groups of them, as for any torch optimizer.
        lr: The learning rate.
        full_rows: The true height of each weight that holds only some of its rows. The other rows
            either get no gradient or are with other processes.
        add_up: Sums a list of tensors, in place, over those processes.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float,
        full_rows: Mapping[Tensor, int] | None = None,
        add_up: Callable[[list[Tensor]], None] = lambda _: None,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self._full_rows, self._add_up = dict(full_rows or {}), add_up

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            alike: dict[tuple[int, tuple[int, ...]], list[Tensor]] = {}
            for weight in group["params"]:
                if weight.grad is not None:
                    state = self.state[weight]
                    state["step"] = state.get("step", 0) + 1
                    shape = self._full_shape(weight) if weight.dim() > 1 else ()
                    alike.setdefault((state["step"], shape), []).append(weight)
            for (step, shape), weights in alike.items():
                if not shape:
                    self._plain(weights, step, group["lr"])
                    continue
                room = STACKED.get(weights[0].device.type, _GPU_STACKED)
                count = max(1, room // torch.Size(shape).numel())
                for start in range(0, len(weights), count):
                    self._factored(weights[start : start + count], step, group["lr"])

    def _full_shape(self, weight: Tensor) -> tuple[int, ...]:
        return (self._full_rows.get(weight, len(weight)), *weight.shape[1:]) if weight.dim() else ()

    def _factored(self, weights: list[Tensor], step: int, lr: float) -> None:
        grads: Any = [weight.grad for weight in weights]
        shape, alone = self._full_shape(weights[0]), len(weights) == 1
        grad = grads[0] if alone else torch.stack(grads)
        # A stack of matrices, such as experts, is split between matrices and not between rows.
        add_rows = self._add_up if len(shape) == 2 else lambda _: None
        by_row, by_column = self.squares(grad)
        add_rows([by_column])
        row = self._averaged(weights, "row", by_row.add_(_EPS), step)
        column = self._averaged(weights, "column", by_column.div_(shape[-2]).add_(_EPS), step)
        add_rows([row_sum := row.sum(-2, keepdim=True)])
        row_mean = row_sum.div_(shape[-2])
        update, total = self.scaled(grad, row / row_mean, column, not alone)
        # The update's root mean square is clipped at 1, on the device: no wait for its value.
        self._add_up([total])
        divisor = total.div_(torch.Size(shape).numel()).sqrt_().clamp_(min=1)
        if alone:
            weights[0].addcdiv_(update, divisor, value=-lr)
        else:
            update.flatten(1).div_(divisor[:, None])
            torch._foreach_add_(weights, update.unbind(), alpha=-lr)

    @staticmethod
    def squares(grad: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean square of each row of `grad`, and the sum of squares of each column."""
        square = grad.square()
        return square.mean(-1, keepdim=True), square.sum(-2, keepdim=True)

    @staticmethod
    def scaled(
        grad: Tensor, row: Tensor, column: Tensor, stacked: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Divide `grad` by the roots of its `row` and `column` statistics.

        Returns:
            The update, and the sum of its squares: one for each matrix if they are `stacked`.
        """
        update = (grad * row.rsqrt()).mul_(column.rsqrt())
        flat = update.flatten(int(stacked))
        return update, torch.linalg.vecdot(flat, flat) if stacked else flat.dot(flat)

    def _averaged(self, weights: list[Tensor], name: str, now: Tensor, step: int) -> Tensor:
        """Move each weight's running mean of the statistic `name` towards `now`; return them."""
        parts = [now] if len(weights) == 1 else list(now.unbind())
        means = [self.state[w].get(name) for w in weights]
        means = [part.clone() if m is None else m for m, part in zip(means, parts, strict=True)]
        torch._foreach_lerp_(means, parts, step**_DECAY)
        for weight, mean in zip(weights, means, strict=True):
            self.state[weight][name] = mean
        return means[0] if len(weights) == 1 else torch.stack(means)

    def _plain(self, weights: list[Tensor], step: int, lr: float) -> None:
        grads = [weight.grad for weight in weights if weight.grad is not None]
        squares = torch._foreach_mul(grads, grads)
        torch._foreach_add_(squares, _EPS)
        means = [self.state[w].setdefault("mean", s) for w, s in zip(weights, squares, strict=True)]
        torch._foreach_lerp_(means, squares, step**_DECAY)
        updates = torch._foreach_div(grads, torch._foreach_sqrt(means))
        norms = list(torch._foreach_norm(updates))
        if any(weight in self._full_rows for weight in weights):
            self._add_up([totals := torch.stack(norms).square_()])
            norms = list(totals.sqrt_().unbind())
        sizes = [torch.Size(self._full_shape(weight)).numel() ** 0.5 for weight in weights]
        rms = torch._foreach_div(norms, sizes)
        torch._foreach_clamp_min_(rms, 1.0)
        torch._foreach_div_(updates, rms)
        torch._foreach_add_(weights, updates, alpha=-lr)
