"""Choosing layers by number. It imports nothing heavy, since the recipe is checked with it."""

from collections.abc import Sequence

from recency.plumbing.errors import RecencyError

ANCHORS = 3  # the tokens of `positions.anchors`


def fixed_layer(depth: int) -> int:
    """The paper's 'layer 13/16' is block 12 of 16."""
    return max(0, int(depth * 13 / 16 + 0.5) - 1)


def select(wanted: Sequence[int] | str, size: int, what: str) -> list[int]:
    """`wanted` ("all", "few", or numbers that may count from the end) as indexes below `size`."""
    if wanted == "few":
        return tracked_layers(size)
    if isinstance(wanted, str):
        return list(range(size))
    if outside := [number for number in wanted if not -size <= number < size]:
        raise RecencyError(f"There is no {what} {outside[0]}. Choose {what}s from 0 to {size - 1}.")
    return sorted({number % size for number in wanted})


def tracked_layers(depth: int) -> list[int]:
    """`few`, which tracked rows keep after every epoch: four evenly spaced, and the paper's."""
    return sorted({*(round(step * (depth - 1) / 3) for step in range(4)), fixed_layer(depth)})
