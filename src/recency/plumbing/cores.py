"""Count the cores that this process may use."""

import os


def cores() -> int:
    """Count the cores that torch would use: OMP_NUM_THREADS, or the physical ones within reach."""
    import psutil

    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(given))
    process, physical = psutil.Process(), psutil.cpu_count(logical=False) or 1
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(physical)
    return min(physical, len(allowed))
