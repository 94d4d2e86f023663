"""Start the several processes that share the work of one stage."""

import subprocess
import sys

from recency.models.processes import require_gpus
from recency.pipeline.dvc.handover import child_environment, received
from recency.plumbing.errors import RecencyError
from recency.settings.schema import Compute


def delegate(compute: Compute, *stage: str) -> bool:
    """Run a stage in the several processes that `compute` asks for, and wait for them.

    Args:
        compute: The recipe's settings for where to compute.
        stage: The arguments of `recency stage`, such as "train" and "d1".

    Returns:
        True if other processes did the work, and False if this process should do it.
    """
    if received().launched or (compute.processes == 1 and not compute.launcher):
        return False
    require_gpus(compute)
    launcher = compute.launcher or [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={compute.processes}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
    command = [*launcher, "-m", "recency", "stage", *stage]
    if subprocess.run(command, env=child_environment(launched=True)).returncode:
        raise RecencyError(f"A process of `{' '.join(stage)}` failed. Its message is above.")
    return True
