"""How stages that run side by side share this machine's cores."""

import os

from recency.plumbing.cores import cores

SHARING = ("train", "capture", "measure")  # the kinds of stage that take a share


def take_share(jobs: int) -> None:
    """Limit this process to one of `jobs` shares. Call it before torch is imported.

    A stage takes its share even when it runs alone. Threads change rounding, and a run must give
    the same weights whether or not it was interrupted.
    """
    if jobs > 1:
        os.environ["OMP_NUM_THREADS"] = str(max(1, cores() // jobs))
