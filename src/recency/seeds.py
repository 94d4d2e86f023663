"""Random streams that depend on a seed and a purpose, never on the order of calls."""

import numpy as np

from recency.files import hash_value


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """A generator for one `purpose`, which is any JSON values."""
    return np.random.default_rng(int(hash_value([seed, *purpose]), 16))
