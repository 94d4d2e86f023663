"""Fit a model's work into memory, or refuse it before the model is downloaded or loaded."""

import resource
from pathlib import Path

import psutil
import torch

from recency.models.precision import uses_bf16
from recency.plumbing.errors import RecencyError
from recency.settings.footprint import Shape, training_memory
from recency.settings.schema import Recipe

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_USABLE = 0.9  # The rest is left for other programs, and for the estimate's error.


def total_memory(device: torch.device, jobs: int = 1) -> int:
    """Return the bytes that each of `jobs` has on `device`, within any limit that is set."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // jobs
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    limits = [
        int(container) // jobs if container.isdigit() else 0,
        resource.getrlimit(resource.RLIMIT_DATA)[0],
    ]
    return min([psutil.virtual_memory().total // jobs, *(limit for limit in limits if limit > 0)])


def fitting_batch(shape: Shape, recipe: Recipe, device: torch.device) -> int | None:
    """Return a micro-batch that fits the CPU's free memory, or None if none is needed.

    A GPU never needs one in advance: it says when it is full, and training then takes fewer
    samples. A process that fills the host's memory is killed instead.
    """
    if device.type != "cpu":
        return None
    in_use = psutil.Process().memory_info().rss
    sharing = recipe.compute.processes * recipe.compute.jobs
    free = min(total_memory(device), (psutil.virtual_memory().available + in_use) / sharing)
    size = largest_batch(shape, recipe, device, _USABLE * free)
    return size if size < recipe.train.batch_size else None


def largest_batch(shape: Shape, recipe: Recipe, device: torch.device, room: float) -> int:
    """Halve the batch size until training fits in `room` bytes or it is 1, and return it."""
    train, bf16 = recipe.train, uses_bf16(device, recipe.train.precision)
    size = train.batch_size
    while size > 1 and training_memory(shape, train, recipe.data, size, bf16) > room:
        size = (size + 1) // 2
    return size


def require_memory(
    size: int, device: torch.device, purpose: str, smaller: str = "", jobs: int = 1
) -> None:
    """Refuse some work unless `device` has `size` bytes of memory for each of `jobs`.

    Args:
        size: The bytes that the work needs.
        device: Where it would run.
        purpose: The start of the message, such as "Training qwen2.5-3b".
        smaller: Advice on needing less, which ends in a comma and a space unless it is empty.
        jobs: How many do such work at once.
    """
    if size > (total := total_memory(device, jobs)):
        each = f" for each of {jobs} at once" * (jobs > 1)
        raise RecencyError(
            f"{purpose} needs at least {size / 1e9:.1f} GB of memory, and this {device.type} "
            f"device has {total / 1e9:.1f} GB{each}. Choose a smaller model, {smaller}or use a "
            "device with more memory."
        )
