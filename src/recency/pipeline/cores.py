"""How stages that run side by side share this machine's cores."""

import os

SHARING = ("train", "capture", "measure")  # the kinds of stage that take a share


def cores() -> int:
    """Count the cores that torch would use: OMP_NUM_THREADS, or the physical ones within reach."""
    import psutil

    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(given))
    process, physical = psutil.Process(), psutil.cpu_count(logical=False) or 1
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(physical)
    return min(physical, len(allowed))


def take_share(jobs: int) -> None:
    """Limit this process to one of `jobs` shares. Call it before torch is imported.

    A stage takes its share even when it runs alone. Threads change rounding, and a run must give
    the same weights whether or not it was interrupted.
    """
    if jobs > 1:
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores() // jobs))
