"""Work out the size of a block of balanced aliases, and whether cohorts are whole blocks."""

import math

from recency.plumbing.errors import RecencyError
from recency.settings.schema import MIN_COHORT, Data

_USUAL_POOL = 40
_EVERY_PARTITION = 30  # blocks: five folds in each cohort of partitions 2, 3 and 6


def pool_size(data: Data) -> int:
    """Return the number of words in each slot of a balanced alias, which is also a block's size.

    Unless `data.alias_pool` sets it, it is the size nearest 40 among those that divide the entities
    into two, three and six cohorts of whole blocks, or come closest to that.
    """
    if data.alias_pool:
        return data.alias_pool

    def fitness(pool: int) -> tuple[list[bool], float]:
        suited = [_suits(data.entities, pool, partition) for partition in (2, 3, 6)]
        return suited, -abs(math.log(pool / _USUAL_POOL))

    spare = 2 if data.alias_tokens > 2 else 1  # the last few longer aliases rarely make a block
    sizes = (p for p in range(2, 2001) if p**data.alias_tokens >= spare * data.entities)
    return max(sizes, key=fitness, default=2)


def _suits(entities: int, pool: int, partition: int) -> bool:
    return entities % (pool * partition) == 0 and entities >= pool * partition * MIN_COHORT


def check_blocks(data: Data, partition: int, study: str) -> None:
    """Refuse balanced aliases unless each of `partition` cohorts is five or more whole blocks."""
    pool = pool_size(data)
    if pool**data.alias_tokens < data.entities:
        raise RecencyError(
            f"{data.alias_tokens} slots of {pool} words make {pool**data.alias_tokens:,} aliases, "
            f"and data.entities is {data.entities:,}. Raise data.alias_tokens or data.alias_pool."
        )
    if not _suits(data.entities, pool, partition):
        step = pool * math.lcm(partition, _EVERY_PARTITION)
        step = step if step >= pool * partition * MIN_COHORT else step * MIN_COHORT
        below = max(1, data.entities // step) * step
        raise RecencyError(
            f"The study {study} needs {partition} cohorts of five or more whole blocks of {pool} "
            f"balanced aliases, and {data.entities:,} entities do not divide so. With "
            f"data.alias_pool={pool}, set data.entities to {below} or {below + step}."
        )
