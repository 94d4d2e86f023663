"""Refuse a model that cannot fit, before it is downloaded or loaded."""

from pathlib import Path

import psutil
import torch

from recency.errors import RecencyError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory(device: torch.device) -> int:
    """Bytes on `device`, or a container's limit if that is lower."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def require_memory(
    size: int,
    device: torch.device,
    purpose: str,
    smaller: str = "set train.method=lora, shard it over GPUs with compute.sharding=fsdp, ",
) -> None:
    """Refuse `purpose` unless `device` has `size` bytes. `smaller` is one more way to need less."""
    if size > (total := total_memory(device)):
        raise RecencyError(
            f"{purpose} needs at least {size / 1e9:.1f} GB of memory, and this {device.type} "
            f"device has {total / 1e9:.1f} GB. Choose a smaller model, {smaller}or use a device "
            "with more memory."
        )
