"""Decide when matrix products run in bf16. Weights, gradients and optimizer state stay float32."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Literal

import torch

_SHAPE_STEP = 32


def has_bf16(device: torch.device) -> bool:
    """Return whether the device has bf16 instructions. Emulating them is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def uses_bf16(device: torch.device, precision: str) -> bool:
    """Return whether the setting `train.precision` means bf16 here; `auto` does on GPUs alone."""
    wanted = device.type == "cuda" if precision == "auto" else precision == "bf16"
    return wanted and has_bf16(device)


def precision_name(device: torch.device, precision: str) -> Literal["bf16", "float32"]:
    """Return the precision that the setting `train.precision` really gives on `device`."""
    return "bf16" if uses_bf16(device, precision) else "float32"


def autocast(device: torch.device, precision: str = "auto") -> AbstractContextManager[Any]:
    """Return the context in which to run a forward pass under the setting `train.precision`."""
    if device.type == "meta":  # it has none
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision))


@contextmanager
def in_float32(modules: Iterable[torch.nn.Module], device: torch.device) -> Iterator[None]:
    """Make the forward passes of `modules` ignore autocast until the context ends."""
    exempt = ExitStack()

    def enter(*_: object) -> None:
        exempt.enter_context(autocast(device, "float32"))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(enter))
            leave = module.register_forward_hook(lambda *_: exempt.close(), always_call=True)
            hooks.enter_context(leave)
        yield


def compute_dtype(device: torch.device) -> torch.dtype | None:
    """Return the dtype of the enclosing autocast, or None outside one."""
    active = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if active else None


def rounded(rows: int, device: torch.device, dtype: torch.dtype | None = None) -> int:
    """Return how many rows to pad a matrix product of `rows` to.

    A CPU builds and keeps one bf16 kernel for each shape, so there the rows come in steps. `dtype`
    is that of the product, by default the enclosing autocast's.
    """
    if device.type == "cpu" and (dtype or compute_dtype(device)) == torch.bfloat16:
        return -(-rows // _SHAPE_STEP) * _SHAPE_STEP
    return rows
