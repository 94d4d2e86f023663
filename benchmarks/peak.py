"""The peak memory of a process. This imports nothing that would add to it."""

import resource
import sys


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    """Return the largest resident size so far. macOS counts it in bytes, and Linux in KiB."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
