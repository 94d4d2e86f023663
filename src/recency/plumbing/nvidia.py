"""Notice an NVIDIA GPU that torch cannot use, and work out which install could use it."""

import os
import re
import subprocess
from pathlib import Path

import torch

_DEVICE_FILES = Path("/dev")


def query() -> str:
    """Return the first GPU's name, driver version and compute capability, or "" if there is none.

    The answer comes from `nvidia-smi`, so it does not depend on the build of torch.
    """
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, timeout=30).strip().partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return ""


def unusable_gpu() -> str | None:
    """Explain why torch cannot use this machine's NVIDIA GPU, and name the install that could.

    Returns:
        None if torch can use the GPU, if there is none, or if CUDA_VISIBLE_DEVICES hides them all.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    hidden = not re.match(r"\s*(\d|GPU-|MIG-)", visible)
    if hidden or (torch.cuda.is_available() and _has_kernels()):
        return None
    gpu, files = query(), _DEVICE_FILES.glob("nvidia[0-9]*")
    if not gpu and not any(os.access(file, os.W_OK) for file in files):
        return None
    name = gpu.partition(",")[0] or "an NVIDIA GPU"
    return f"This machine has {name}, and torch {torch.__version__} cannot use it. {_remedy(gpu)}"


def _has_kernels() -> bool:
    """Return whether torch was built for this GPU's generation, which `is_available` ignores."""
    if not torch.version.cuda:  # AMD's GPUs are numbered otherwise
        return True
    capability = torch.cuda.get_device_capability()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Code for an `sm` target runs on later GPUs of its generation, and for `compute` on all later.
    return any(
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _remedy(gpu: str) -> str:
    """Name the build of the pinned torch for `gpu`, a line from `query`, or say what else to do."""
    numbers = re.search(r", (\d+)[\d.]*, (\d+\.\d+)$", gpu)
    driver, capability = (int(numbers[1]), float(numbers[2])) if numbers else (0, 0.0)
    if driver < 525:
        return (
            "Its driver is older than version 525, or does not answer `nvidia-smi`. Install driver "
            "580 or later, restart, and run `make install TORCH=default`."
        )
    build = "cu126" if capability < 10 else "cu129"
    build = "cu130" if driver >= 580 and capability >= 7.5 else build
    if build == f"cu{torch.version.cuda}".replace(".", ""):
        return "The build suits its driver, so check CUDA_VISIBLE_DEVICES, or restart the machine."
    return (
        f"With driver {driver}, run `make install TORCH={build.replace('cu130', 'default')}` in "
        f"recency's checkout, or elsewhere `uv pip install --reinstall-package torch "
        f"--torch-backend {build} torch=={torch.__version__.partition('+')[0]}`."
    )
