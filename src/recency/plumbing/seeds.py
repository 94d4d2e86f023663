"""Make random streams that depend on a seed and a purpose, never on the order of calls."""

import numpy as np

from recency.plumbing.hashing import hash_value


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """Return a new generator whose draws depend only on `seed` and the JSON values `purpose`."""
    return np.random.default_rng(int(hash_value([seed, *purpose]), 16))


def deal(
    kinds: np.ndarray, piles: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Deal items at random into piles, so that every pile gets its share of each kind.

    Args:
        kinds: (item,) labels.
        piles: How many piles there are.
        rng: The source of the random order.
        groups: (item,) ids of items that must land in one pile.

    Returns:
        Each item's pile, (item,), counted from 0.
    """
    units = np.arange(len(kinds)) if groups is None else groups
    _, first, back = np.unique(units, return_index=True, return_inverse=True)
    shuffled = rng.permutation(len(first))
    dealt = shuffled[np.argsort(kinds[first][shuffled], kind="stable")]
    return (np.argsort(dealt) % piles)[back]
