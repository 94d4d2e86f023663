"""Run parts of a grid on a Dask cluster. Each worker reads its own columns from the store."""

from collections.abc import Callable, Sequence
from typing import Any

from recency.plumbing.errors import RecencyError, first_line

_WAIT_SECONDS = 30


def map_on_cluster(address: str, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Run `work` on each item on the Dask cluster at `address`, and return the results in order."""
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RecencyError(
            f"Cannot reach compute.scheduler {address}: {first_line(error)}. Start it with "
            "`dask scheduler`, or set compute.scheduler to null."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            return client.gather(client.map(work, items, pure=False))
        except (TimeoutError, KilledWorker) as error:
            raise RecencyError(
                f"The cluster at {address} has no working workers: {first_line(error)}. Start "
                "them with `dask worker`, where they can read the cache at the same path."
            ) from None
